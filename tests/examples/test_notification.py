"""The fifth participant, on a real Redis and a real SMTP server."""

import pytest

from examples.notification_svc.mailer import Mailer, MailSettings
from examples.notification_svc.rules import Bounced, Notice, SendEmail, Sent
from saga_lab.stack import free_port, provision
from saga_runtime.decision import CallContext
from saga_runtime.errors import OutageError
from tests.support.orders import body
from tests.support.system import until

PATH = "examples.notification_svc"


async def test_it_emails_each_verdict_once_and_nothing_from_before_it_began(infra, system, mailbox):
    await system.run_all()
    sku = await system.stocked()
    await system.client.place(body(sku, email="last-month@example.com"), 30)

    own = await provision(infra.admin_dsn, ["notification"], prefix=system.kafka.topic)
    own |= mailbox.env | {"SAGA_NOTIFICATION_PORT": str(free_port())}
    assert (await system.saga("migrate", PATH, **own)).code == 0
    paid = await system.client.place(body(sku, email="paid@example.com"), 30)
    await system.client.place(body(sku), 30)
    await system.client.place(body(sku, email="far@example.com", country="AQ"), 30)
    service = await system.fleet.run(PATH, env=own)

    async def both_arrived():
        return len(mailbox.subjects) >= 2

    await until(both_arrived)
    await system.caught_up("notification")
    assert sorted(mailbox.subjects) == [
        ("far@example.com", "Your order is cancelled"),
        ("paid@example.com", "Your order is confirmed"),
    ]
    trace = await system.saga("trace", paid["order_id"], "--json")
    assert "example.com" not in trace.out + service.output()


async def test_a_repeated_call_sends_nothing_unless_the_first_was_turned_away(mailbox):
    mailer = Mailer(MailSettings.read(mailbox.env, "notification"))
    notice = Notice(order_id="A", email="a@example.com", verdict="confirmed")

    async def send(key):
        return await mailer.send(SendEmail(), notice, CallContext(key, is_repeat=False))

    mailbox.refusals = ["451 try later"]
    with pytest.raises(OutageError, match="451"):
        await send("A")
    assert [await send("A"), await send("A")] == [Sent(), Sent()]
    mailbox.refusals = ["550 a@example.com is unknown"]
    assert await send("B") == Bounced("refused with SMTP code 550")
    await mailer.close()
    assert len(mailbox.subjects) == 1
