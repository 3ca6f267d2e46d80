"""The fifth participant, on a real Redis and a real SMTP server."""

import asyncio
import email
import email.policy

import pytest
from aiosmtpd.smtp import SMTP

from examples.notification_svc.mailer import Mailer, MailSettings
from examples.notification_svc.rules import Bounced, Notice, SendEmail, Sent
from saga_lab.stack import Process, free_port, provision
from saga_lab.stack.prerequisites import find_redis
from saga_runtime.decision import CallContext
from saga_runtime.errors import OutageError
from tests.support.orders import body
from tests.support.system import until

PATH = "examples.notification_svc"


class Redis(Process):
    async def _is_ready(self):
        return "Ready to accept" in self.output()


class Mailbox:
    def __init__(self):
        self.subjects, self.refusals, self.env = [], [], {}

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.refusals:
            return self.refusals.pop()
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.subjects.append((*envelope.rcpt_tos, message["Subject"]))
        return "250 OK"


@pytest.fixture
async def mailbox(tmp_path):
    box, redis_port, smtp_port = Mailbox(), free_port(), free_port()
    command = [find_redis(), "--bind", "127.0.0.1", "--port", str(redis_port), "--dir", tmp_path]
    box.env = {
        "SAGA_NOTIFICATION_REDIS_URL": f"redis://127.0.0.1:{redis_port}",
        "SAGA_NOTIFICATION_SENDER": "shop@example.com",
        "SAGA_NOTIFICATION_SMTP_HOST": "127.0.0.1",
        "SAGA_NOTIFICATION_SMTP_PORT": str(smtp_port),
    }
    serving = asyncio.get_running_loop().create_server(
        lambda: SMTP(box, hostname="localhost"), "127.0.0.1", smtp_port
    )
    async with Redis("Redis", tmp_path / "redis.log", command), await serving:
        yield box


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
