"""A live stack of the first release is upgraded as the manual says, and loses nothing."""

import asyncio
import json

import pytest

from checkout import SERVICES
from checkout.client import CheckoutClient
from saga_cli.standin import StandIn
from saga_cli.standin.faults import Fault
from saga_lab.stack import Fleet
from saga_runtime.errors import OutageError
from tests.providers.checkout import PRICE, Checkout, happens
from tests.support.orders import body
from tests.support.released import Release
from tests.support.system import System, saga, unmigrated, until
from tests.support.traffic import STOCK, load, metric, parked, place

FIRST_RELEASE = "49667d1"
HALF_CHARGED = {"created": "create", "authorized": "confirm", "captured": "capture"}
# Stands for a bad deploy, which parks this order's events in the payment service.
BREAK = "ALTER TABLE payments ADD CONSTRAINT broken CHECK (order_id <> '{}') NOT VALID"
# The relay leaves alone a row with a `retry_at`, and the later rows of its order.
HOLD = """UPDATE outbox SET retry_at = now() + interval '1 hour' WHERE aggregateid = $1"""


async def test_a_live_stack_is_upgraded_with_orders_in_every_state(infra, tmp_path):
    release = Release(FIRST_RELEASE, tmp_path / "release")
    async with StandIn(timeout_s=30) as providers:
        env = await unmigrated(infra, providers.env)
        await release.migrate(env)
        async with Fleet(env, tmp_path / "logs") as fleet, CheckoutClient(env) as client:
            await upgrade(Checkout(System(env, fleet, client), providers), release)


async def upgrade(checkout, release):
    system, providers = checkout.system, checkout.providers
    old = await release.start(system.fleet, "run", *SERVICES, "--no-relay", serves=SERVICES)
    sku = await system.stocked(STOCK)
    names = ("completed", "declined", "escalated", "parked", "unsent", *HALF_CHARGED)
    orders = {name: body(sku, order_id=name) for name in names}
    orders["declined"]["payment_method"] = "pm_card_declined"

    await checkout.place(orders.pop("unsent"))
    await system.sql("order", HOLD, "unsent")
    old_relays = await release.start(system.fleet, "relay", *SERVICES)
    await system.sql("payment", BREAK.format("parked"))
    providers.easypost.refused_labels.add("escalated")
    # Stripe has done each of these, and its answer is still on its way when the replica is gone.
    lost = [providers.faults.script(op, Fault.TIMEOUT_AFTER, n) for n, op in HALF_CHARGED.items()]
    await asyncio.gather(*map(checkout.place, orders.values()))
    assert (await checkout.ending("completed"))["saga"] == "COMPLETED"
    assert (await checkout.ending("declined"))["saga"] == "FAILED"
    await system.reaches("shipping", "escalated", "DISPATCH_FAILED")
    await until(lambda: parked(system, "payment"))
    await asyncio.gather(*(happens(cue.reached) for cue in lost))
    statuses = [await system.status("payment", name) for name in HALF_CHARGED]
    assert statuses == ["AUTHORIZING", "AUTHORIZING", "CAPTURING"]
    ended = [await system.client.order(name) for name in ("completed", "declined")]
    first_body = orders["completed"] | {"order_id": "refunded", "email": "a@b.test", "tax_minor": 0}
    await system.client.place(first_body, 30)

    async with load(system, sku) as placed:
        await migrate_without_the_provider_settings(system)
        new = await system.run_all()
        await applies_events(system, new)  # which the old relays have sent
        await old_relays.stop()
        await applies_events(system, old)  # which the new relays have sent
        async with CheckoutClient(new.env, retry_s=0) as client:
            for new_kind in (
                client.place(body(sku, fulfilment="warehouse")),
                client.refund("refunded", {"refund_id": "early"}),
            ):
                with pytest.raises(OutageError, match=r"needs every replica of .* to be upgraded"):
                    await new_kind
    await old.stop()
    for cue in lost:
        cue.release()

    async with CheckoutClient(new.env) as client:
        system = System(new.env, system.fleet, client)
        await system.sql("order", "UPDATE outbox SET retry_at = NULL")
        await system.sql("payment", "ALTER TABLE payments DROP CONSTRAINT broken")
        providers.easypost.refused_labels.clear()
        for items in (["--all"], ["shipping:escalated"]):
            retried = await system.saga("parked", "retry", *items)
            assert retried.code == 0, retried.err
        placed += await place(system, sku, 20)
        await system.settled(timeout_s=120)
        for was in ended:
            assert (await client.order(was["order_id"])).items() >= was.items()
        await judge(Checkout(system, providers), sku, {*names, *placed, "refunded"} - {"declined"})
        await is_read_sent_again_and_refunded(Checkout(system, providers), first_body, sku)


async def is_read_sent_again_and_refunded(checkout, first_body, sku):
    client = checkout.system.client
    assert (await client.place(first_body))["saga"] == "COMPLETED"
    page = await client.order("refunded")
    assert (page["items"][0]["sku"], page["ship_to"]["country"]) == (sku, "US")
    assert {page[name] for name in ("email", "tax_minor", "fulfilment", "tracking_code")} == {None}
    asked = {"refund_id": "1", "amount_minor": 100, "restock": [{"sku": sku, "quantity": 1}]}
    assert (await client.refund("refunded", asked, 30))["saga"] == "COMPLETED"
    assert checkout.providers.ledger["refunded"].refunds == [100]
    audit = await checkout.system.saga("audit", "--provider")
    assert audit.code == 0, audit.out


async def migrate_without_the_provider_settings(system):
    bare = {
        k: v
        for k, v in system.env.items()
        if k.endswith(("_DSN", "_BOOTSTRAP", "_TOPIC", "_TOKEN"))
    }
    migrated = await saga("migrate", env=bare)
    assert migrated.code == 0, migrated.err
    on_the_sandbox = await saga("run", "payment", env=bare, timeout_s=30)
    assert "belongs to the provider `stripe`" in on_the_sandbox.err


async def applies_events(system, replica):
    """Waits until each of its services has applied some more."""

    async def applied():
        name = "saga_events_applied_total"
        return [await metric(system, service, name, replica) for service in SERVICES]

    async def has_applied_more():
        return all(now >= then + 30 for now, then in zip(await applied(), before, strict=True))

    before = await applied()
    await until(has_applied_more, 90)


async def judge(checkout, sku, sold):
    system, ledger = checkout.system, checkout.providers.ledger
    audit = await system.saga("audit", "--json", "--provider")
    assert audit.code == 0, audit.out + audit.err
    report = json.loads(audit.out)
    assert (report["orders"]["completed"], report["orders"]["failed"]) == (len(sold), 1)
    assert not any(
        waiting for backlog in report["backlog"].values() for waiting in backlog.values()
    )
    stock = await system.client.stock(sku)
    assert (stock["on_hand"], stock["reserved"]) == (STOCK - len(sold), 0)
    for order_id in sold:
        checkout.assert_fulfilled_once(order_id)
    assert sum(account.kept for account in ledger.values()) == PRICE * len(sold)
    assert not any(account.held for account in ledger.values())
    assert not ledger["declined"].labels
