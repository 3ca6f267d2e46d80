"""The batch's one write, with two writers in this process standing for two replicas."""

import asyncio

import pytest

from events import PaymentCaptured, StockCommitted
from inventory_svc import storage as stock
from inventory_svc.rules import rules as inventory
from order_svc.rules import rules as order_rules
from order_svc.state import Cancel, Place
from saga_runtime.engine.batch import BEHIND_PARKED, Batch
from saga_runtime.engine.inputs import Request
from saga_runtime.postgres.store import ConflictError
from tests.support.orders import body, created
from tests.support.replicas import delivery, replica

CAPTURED = PaymentCaptured(order_id="A", amount_minor=7000, currency="USD")
PLACE = Request("A", Place(created(body(order_id="A")), "fingerprint"))


async def outbox(system, service="order"):
    return [row[0] for row in await system.sql(service, "SELECT type FROM outbox ORDER BY seq")]


async def test_a_stale_write_raises_and_commits_nothing(system):
    async with replica(system) as (writer, store):
        await writer.submit(PLACE)
        stale = Batch(order_rules, *await store.read(["A"], []))
        await writer.submit(Request("A", Cancel()))
        stale.apply(delivery(CAPTURED))
        with pytest.raises(ConflictError):
            await store.write(stale)
    assert await outbox(system) == ["OrderCreated", "OrderCancelled"]
    assert await system.sql("order", "SELECT FROM saga_step_log") == []


async def test_a_replica_with_a_stale_cache_publishes_no_second_verdict(system):
    async with replica(system) as (one, _), replica(system) as (other, _):
        await one.submit(PLACE)
        await other.submit(Request("A", Cancel()))
        await one.deliver([delivery(CAPTURED)])
    assert await outbox(system) == ["OrderCreated", "OrderCancelled"]


async def test_one_event_twice_in_a_batch_and_on_two_replicas_has_one_effect(system):
    await system.sql("inventory", "INSERT INTO stock VALUES ('X', 10, 0, 10)")
    events = [created(body("X")) for _ in range(30)]
    parts = (system, inventory, stock.TABLE, stock.STOCK)
    async with replica(*parts) as (one, _), replica(*parts) as (other, _):
        await asyncio.gather(
            one.deliver([delivery(event) for event in events * 2]),
            other.deliver([delivery(event) for event in reversed(events)]),
        )
    assert sorted(await outbox(system, "inventory")) == (
        ["StockReservationFailed"] * 20 + ["StockReserved"] * 10
    )
    assert (await system.sql("inventory", "SELECT reserved FROM stock"))[0][0] == 10


async def test_each_request_in_a_batch_sees_the_state_after_its_own_turn(system):
    async with replica(system) as (writer, _):
        states = await asyncio.gather(writer.submit(Request("A", Cancel())), writer.submit(PLACE))
    assert [state.status for state in states] == [None, "PENDING"]


async def test_large_rows_are_read_a_few_at_a_time(system):
    ids = [f"large-{number}" for number in range(20)]
    async with replica(system) as (writer, store):
        for key in ids:
            await writer.submit(Request(key, Place(created(body(order_id=key)), ""), 900_000))
        with pytest.raises(OverflowError):
            await store.read(ids, [])
        cancelled = await asyncio.gather(*(writer.submit(Request(key, Cancel())) for key in ids))
    assert {order.status for order in cancelled} == {"CANCELLED"}


async def test_an_event_that_a_rule_fails_on_holds_back_only_its_own_order(system):
    async with replica(system) as (writer, _):
        await writer.submit(PLACE)
        unknown = StockCommitted(order_id="B")
        events = [unknown, CAPTURED, unknown.model_copy(update={"attempt": 1})]
        await writer.deliver([delivery(event, offset) for offset, event in enumerate(events)])
    assert await outbox(system) == ["OrderCreated", "OrderConfirmed"]
    parked = await system.sql("order", "SELECT order_id, cause FROM parked_events ORDER BY id")
    assert list(map(tuple, parked)) == [
        ("B", "LookupError: the order service has no such order"),
        ("B", BEHIND_PARKED),
    ]
