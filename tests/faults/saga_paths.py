"""Every way that a saga can go, each checked against its right ending and the providers' ledger."""

import asyncio
import secrets
from collections import defaultdict
from contextlib import asynccontextmanager

from checkout import SERVICES
from outbox_relay.outbox import LEASE_S
from saga_cli.standin import Account, StandIn
from tests.providers.checkout import REFUNDED, VOIDED, Checkout
from tests.support.system import deployed, until

PATIENCE_S = 180
_ENDED = "SELECT order_id FROM orders WHERE saga <> 'RUNNING'"
_HELD_DECOY = """INSERT INTO outbox (id, aggregateid, type, source, payload, retry_at)
                 VALUES ($1, $1, '', '', '{}', now() + interval '1 hour')"""
_RENEWED_SINCE = f"SELECT FROM relay_lease WHERE expires_at - interval '{LEASE_S} s' > $1"


@asynccontextmanager
async def on_the_stand_in(infra, folder, driver="choreography"):
    async with (
        StandIn() as providers,
        deployed(infra, folder, providers.env | {"SAGA_DRIVER": driver}) as system,
    ):
        yield Checkout(system, providers)


@asynccontextmanager
async def held_back(checkout, order, service, event):
    """Places the order. Inside, `event` is committed, and the relay leaves it in the outbox."""
    sql, name, order_id = checkout.system.sql, f"hold_{secrets.token_hex(4)}", order["order_id"]
    await sql(
        service,
        f"""CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN new.retry_at = now() + interval '1 hour'; RETURN new; END $$""",
    )
    await sql(
        service,
        f"""CREATE TRIGGER {name} BEFORE INSERT ON outbox FOR EACH ROW
            WHEN (new.id = '{order_id}/{event}') EXECUTE FUNCTION {name}()""",
    )
    # A relay that knows of a held row reads the table, not what its process hands it.
    await sql(service, _HELD_DECOY, name)
    [(decoy_at,)] = await sql(service, "SELECT now()")
    await until(lambda: sql(service, _RENEWED_SINCE, decoy_at), PATIENCE_S)
    await checkout.place(order)
    held = "SELECT FROM outbox WHERE id = $1"
    await until(lambda: sql(service, held, f"{order_id}/{event}"), PATIENCE_S)
    await sql(service, "DELETE FROM outbox WHERE id = $1", name)
    yield
    await sql(service, "UPDATE outbox SET retry_at = NULL WHERE aggregateid = $1", order_id)


async def bring_deadline_forward(checkout, order_ids, in_s=0):
    # An orchestrated order times out by its age, as its timer also fires sooner.
    sooner = """UPDATE orders SET deadline_at = now() + $2::float8 * interval '1 s',
                    created_at = created_at
                        - (history IS NOT NULL)::int * (timeout_s - $2) * interval '1 s'
                WHERE order_id = ANY($1) AND status = 'PENDING'"""
    await checkout.system.sql("order", sooner, order_ids, in_s)


async def take_every_path(checkout):
    """One order for each, all at once."""

    async def ends(order, failed_step=None, undos=None):
        await endings[order["order_id"]].wait()
        ended = await checkout.system.client.order(order["order_id"])
        assert (ended["saga"], ended["failed_step"]) == (
            "FAILED" if undos else "COMPLETED",
            failed_step,
        )
        assert sorted(ended["compensations_run"]) == sorted(undos or ())

    async def completes():
        _, order = await checkout.new_order(order_id="completes", timeout_s=300)
        await checkout.place(order)
        await ends(order)

    async def is_refused(order_id, failed_step, undos, units=1, **fields):
        _, order = await checkout.new_order(order_id=order_id, **fields)
        order["items"][0]["quantity"] = units
        await checkout.place(order)
        await ends(order, failed_step, undos)

    async def is_cancelled_after_the_charge():
        order_id, order = await checkout.new_order(order_id="cancelled")
        async with held_back(checkout, order, "payment", "PaymentCaptured"):
            await checkout.system.client.cancel(order_id)
        await ends(order, None, ["courier_released", "payment_refunded", *chain[2:]])

    async def times_out():
        order_id, order = await checkout.new_order(order_id="times-out")
        async with held_back(checkout, order, "shipping", "CourierBooked"):
            await bring_deadline_forward(checkout, [order_id])
            # Any sooner, the booking could overtake the cancellation, and the void be a refund.
            await checkout.system.reaches("payment", order_id, "VOIDED", PATIENCE_S)
        await ends(order, None, chain)

    async def watch_endings():
        """In the database, as the order service may not live long enough to answer a wait."""
        for row in await checkout.system.sql("order", _ENDED):
            endings[row[0]].set()
        return sum(ending.is_set() for ending in endings.values()) == len(paths)

    endings = defaultdict(asyncio.Event)
    chain = ["courier_released", "payment_voided", "stock_released", "order_cancelled"]
    paths = (
        completes(),
        is_refused("no-stock", "inventory", chain[3:], units=101),
        is_refused("declined", "payment", chain[2:], payment_method="pm_card_declined"),
        is_refused("no-courier", "shipping", chain[1:], country="AQ"),
        is_refused("no-capture", "payment", chain, payment_method="pm_capture_fails"),
        is_cancelled_after_the_charge(),
        times_out(),
    )
    async with asyncio.TaskGroup() as group:
        for task in (*paths, until(watch_endings, PATIENCE_S)):
            group.create_task(task)


async def assert_each_path_had_one_effect(checkout):
    stock = (await checkout.system.settled()).stock
    assert (stock["sold"], stock["held"], stock["supplied"] - stock["on_hand"]) == (1, 0, 1)
    checkout.assert_fulfilled_once("completes")
    ledger = checkout.providers.ledger
    assert [ledger[name] for name in ("no-stock", "declined")] == [Account()] * 2
    assert [ledger[name] for name in ("no-courier", "no-capture", "times-out")] == [VOIDED] * 3
    assert ledger["cancelled"] == REFUNDED
    for service in SERVICES:
        assert await checkout.system.sql(service, "SELECT cause FROM parked_events") == []
