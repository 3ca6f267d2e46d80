"""An order is made to stick in each of the six ways, and `saga trace` says which."""

import asyncio
import json
from functools import partial

import pytest

from checkout import SERVICES
from events.plan import checkout
from saga_ops.diagnosis import owing
from saga_ops.trace.log import find_records
from saga_ops.trace.story import trace_order
from saga_plan.diagram import graph
from saga_plan.participants import rulebooks
from saga_runtime.postgres.database import Database
from saga_runtime.protocol.route import Route
from tests.support.orders import ADDRESS, body
from tests.support.runs import checkout_runs
from tests.support.system import database_away, until

debts = partial(owing.debts, Route(checkout))


async def sticks(system, order, service, event, cause, **settings):
    """Waits for that explanation, and returns the whole trace."""
    seen = []

    async def explained():
        trace = json.loads(
            (await system.saga("trace", order["order_id"], "--json", **settings)).out
        )
        seen.append(waiting := trace["waiting"])
        found = waiting and (waiting["service"], waiting["event"], waiting["cause"])
        return found == (service, event, cause) and trace

    try:
        return await until(explained, 20)
    except AssertionError:
        pytest.fail(f"the last explanation was {seen[-1]}")


async def test_unsent(system):
    await asyncio.gather(system.fleet.run("order"), system.fleet.run("inventory", relay=False))
    order = await system.client.place(body(await system.stocked()))
    trace = await sticks(system, order, "inventory", "StockReserved", "unsent")
    assert (trace["money"], trace["waiting"]["command"]) == ("none", "saga relay inventory")


async def test_lag(system):
    await system.run_all()
    sku = await system.stocked()
    async with Database(system.env, "inventory").session() as blocker, blocker.transaction():
        await blocker.execute("LOCK TABLE stock")
        order = await system.client.place(body(sku))
        trace = await sticks(system, order, "inventory", "StockReserved", "lag")
    assert trace["waiting"]["detail"] == "its lag is 1"
    assert trace["waiting"]["since"] == trace["events"][0]["time"]


async def test_locked(system):
    await system.run_all()
    sku = await system.stocked()
    async with Database(system.env, "inventory").session() as blocker, blocker.transaction():
        await blocker.execute("SELECT FROM stock FOR UPDATE")
        order = await system.client.place(body(sku))
        trace = await sticks(system, order, "inventory", "StockReserved", "locked")
    assert trace["waiting"]["detail"] == "it waits for a lock in the inventory database"


async def test_parked(system):
    await system.run_all()
    await system.sql("shipping", "ALTER TABLE shipments ADD CHECK (status <> 'BOOKING')")
    order = await system.client.place(body(await system.stocked()))
    trace = await sticks(system, order, "shipping", "CourierBooked", "parked")
    assert trace["money"] == "held"
    assert (await system.saga(*trace["waiting"]["command"].split()[1:])).code == 0


async def test_provider(system):
    await system.run_all(env={"SAGA_SANDBOX_LATENCY_MS": "60000"})
    order = await system.client.place(body(await system.stocked()))
    trace = await sticks(system, order, "payment", "PaymentAuthorized", "provider")
    assert trace["money"] == "unsettled"


async def test_a_refused_label_waits_on_the_provider_with_the_card_charged(shop):
    address = ADDRESS | {"postal_code": "UNDELIVERABLE"}
    order = await shop.client.place(body(await shop.stocked(), ship_to=address))
    await shop.reaches("shipping", order["order_id"], "DISPATCH_FAILED")
    text = (await shop.saga("trace", order["order_id"])).out
    for words in ("ShipmentDispatched at shipping", "undeliverable", "The card is charged"):
        assert words in text
    assert (await shop.saga("parked", "abandon", f"shipping:{order['order_id']}")).code == 0


async def test_down_and_with_any_one_database_away_and_followed_to_the_end(system):
    _, shipping = await asyncio.gather(
        system.fleet.run(*SERVICES[:3]), system.fleet.run("shipping")
    )
    await shipping.kill()
    sku = await system.stocked()
    order, _ = [await system.client.place(body(sku, 2)) for _ in range(2)]
    await sticks(system, order, "shipping", "CourierBooked", "down")
    for service in SERVICES:
        away = database_away(service)
        trace = await sticks(system, order, "shipping", "CourierBooked", "down", **away)
        assert (trace["money"], f"the {service} database" in trace["notes"][0]) == ("held", True)

    done = await system.saga("status", "--json", "--older-than-s", "0")
    [holdup] = json.loads(done.out)["holdups"]
    assert done.code == 1
    assert holdup.items() >= {"service": "shipping", "cause": "down", "orders": 2}.items()
    assert (holdup["amount_minor"], holdup["units_held"]) == ({"USD": 28_000}, 4)
    assert "280.00 USD, and 4 units" in (await system.saga("status", "--older-than-s", "0")).out

    following = asyncio.create_task(system.saga("trace", order["order_id"], "--follow", "--json"))
    await shipping.start()
    assert json.loads((await following).out.splitlines()[-1])["saga"] == "COMPLETED"
    await system.settled()
    assert (await system.saga("status")).code == 0


async def test_a_misspelt_approver_is_down(system):
    await system.run_all(env={"SAGA_APPROVERS": "fruad"})
    order = await system.client.place(body(await system.stocked()))
    await sticks(system, order, "fruad", "OrderApproved", "down")
    done = await system.saga("status", "--json", "--older-than-s", "0")
    [holdup] = json.loads(done.out)["holdups"]
    assert (holdup["service"], holdup["cause"]) == ("fruad", "down")


async def test_a_free_order_moves_no_money(shop):
    order = body(await shop.stocked())
    order["items"][0]["unit_price_minor"] = 0
    await shop.client.place(order, wait_s=30)
    trace = await trace_order(shop.env, order["order_id"])
    assert (trace.saga, trace.money) == ("COMPLETED", "none")


async def test_an_order_that_ends_while_it_is_traced_is_shown_as_ended(system, monkeypatch):
    await system.fleet.run("order", "inventory")
    order_id = (await system.client.place(body(await system.stocked())))["order_id"]

    async def after_it_has_ended(*arguments):
        monkeypatch.undo()
        await system.fleet.run("payment", "shipping")
        await system.settled()
        return await find_records(*arguments)

    monkeypatch.setattr("saga_ops.trace.story.find_records", after_it_has_ended)
    trace = await trace_order(system.env, order_id)
    assert (trace.saga, trace.waiting, len(trace.events)) == ("COMPLETED", None, 8)


async def test_a_whole_trace_has_no_note_however_much_came_after(system, monkeypatch):
    await system.run_all()
    order = body(await system.stocked())
    for number in range(20):  # some share its partition
        await system.client.place(order | {"order_id": f"O-{number}"}, wait_s=30)
    monkeypatch.setattr("saga_ops.trace.log.RECORDS_PAST_END", 10)
    monkeypatch.setattr("saga_runtime.kafka.fetching._PARTITION_BYTES", 1)
    trace = await trace_order(system.env, "O-0")
    assert (len(trace.events), trace.notes) == (8, [])


async def test_it_says_that_no_event_is_parked_only_if_every_database_answered(system):
    whole = await system.saga("parked", "retry", "--all")
    partial = await system.saga("parked", "retry", "--all", **database_away("payment"))
    assert (whole.code, "No event is parked" in whole.out) == (0, True)
    assert (partial.code, partial.out) == (2, "")


def test_what_comes_next_agrees_with_the_plan_that_the_rules_give():
    edges = {(cause.name, to.name, to.service) for cause, to in graph(checkout)}
    # Each fact up to the verdict, as the only one that is known.
    heard = {
        kind.__name__ for leg in Route(checkout).legs[:4] for kind in (leg.step.fact, *leg.closings)
    }
    owed = [debt for label in {"OrderCreated", *heard} for debt in debts({label})]
    assert len(owed) == 12
    assert {(debt.after, debt.event, debt.service) for debt in owed} <= edges


def test_a_debt_is_owed_exactly_until_the_saga_has_ended():
    for saga in checkout_runs(rulebooks()):
        events = [h.effect for h in saga.log if hasattr(h.effect, "step") and not h.effect.attempt]
        for taken in range(1, len(events)):
            assert debts({event.step for event in events[:taken]}), events[:taken]
        assert bool(debts({event.step for event in events})) == saga.order().is_open
