"""An order that stood still while others flowed is traced without reading all of theirs."""

import asyncio
from contextlib import closing
from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st

from checkout import SERVICES
from events import StockReserved
from saga_ops.diagnosis.evidence import Databases
from saga_ops.trace.log import Span
from saga_ops.trace.story import tell
from saga_runtime.kafka.clients import partition_for
from saga_runtime.kafka.records import Record
from tests.support.orders import body
from tests.support.system import database_away


async def test_quiet_stretches_are_passed_over_unless_a_known_event_is_in_one(system, monkeypatch):
    async def others_flow():
        await asyncio.sleep(0.5)
        topic, headers = system.kafka.topic, [("ce_type", b"SomethingElse")]
        async with system.kafka.producer() as producer:
            home = partition_for(order_id, len(await producer.partitions_for(topic)))
            for _ in range(20):
                await producer.send_and_wait(topic, b"{}", b"another", home, headers=headers)
        await asyncio.sleep(0.5)

    async def traced(env=system.env, whole=False):
        with closing(Databases(env)) as databases:
            trace = await tell(env, databases, order_id, whole=whole)
        return [event.type for event in trace.events], trace.notes

    await system.fleet.run("order", "inventory")
    order_id = (await system.client.place(body(await system.stocked())))["order_id"]
    await system.reaches("inventory", order_id, "PENDING")
    await others_flow()
    await system.fleet.run("payment")
    await system.reaches("payment", order_id, "AUTHORIZED")
    await others_flow()
    await system.publish(StockReserved(order_id=order_id), source="inventory")
    await others_flow()
    await system.fleet.run("shipping")
    await system.settled()

    everything, notes = await traced()
    assert (len(everything), notes) == (9, [])
    monkeypatch.setattr("saga_ops.trace.log.LONG_SPAN_RECORDS", 10)
    monkeypatch.setattr("saga_ops.trace.log._NEAR_S", 0.3)
    monkeypatch.setattr("saga_runtime.kafka.fetching._PARTITION_BYTES", 1)
    events, [note] = await traced()
    assert events == everything[:3] + everything[4:]  # all but the duplicate
    assert "--whole" in note
    assert await traced(whole=True) == (everything, [])
    for service in SERVICES:
        assert (await traced(system.env | database_away(service)))[0] in (events, everything)

    # As after pruning: nothing points to the time of PaymentAuthorized, but a row proves it.
    for service in SERVICES:
        await system.sql(service, "DELETE FROM saga_step_log")
    await system.sql("payment", "UPDATE payments SET created_at = updated_at")
    assert await traced() == (everything, [])


@given(
    st.lists(st.integers(0, 60_000)).map(sorted),
    st.integers(-(2**63), 2**63) | st.integers(0, 60_000),
)
def test_no_time_within_a_second_of_a_moment_is_passed_over(moments_ms, now_ms):
    span = Span(moments=[datetime.fromtimestamp(ms / 1000, UTC) for ms in moments_ms])
    until = span.quiet_until(Record(0, now_ms, None, None, (), None))
    ahead_ms = [ms for ms in moments_ms if ms > now_ms - 1000]
    if until:
        assert round(until.timestamp() * 1000) == ahead_ms[0] - 1000 >= now_ms
    else:
        assert not ahead_ms or any(abs(ms - now_ms) <= 1000 for ms in moments_ms)
