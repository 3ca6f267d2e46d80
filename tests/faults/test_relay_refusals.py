"""No one row blocks the outbox, whatever the broker thinks of it or the clock did to it."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from saga_ops.trace.log import Span, find_records
from saga_runtime import envelope
from tests.support.system import until
from tests.support.traffic import logs, run_patched

INSERT = """
    INSERT INTO outbox (id, aggregateid, type, source, payload, created_at)
    VALUES ($1, $1, 'Noted', 'test', '{}', $2)
"""
# A broker's validator answers INVALID_RECORD (87), which Apache's own never does for our records.
REFUSE_BAD = """
import aiokafka.errors, outbox_relay.relay as relay
publish = relay.publish
async def refuse(producer, topic, rows):
    if any(row.envelope.key == "bad" for row in rows):
        raise aiokafka.errors.for_code(87)()
    await publish(producer, topic, rows)
relay.publish = refuse
"""


async def leaves_only(system, *keys):
    async def is_so():
        rows = await system.sql("order", "SELECT aggregateid FROM outbox")
        return tuple(key for (key,) in rows) == keys

    await until(is_so, 20)


async def test_rows_stamped_too_far_ahead_or_too_long_ago_are_sent_with_their_times(system):
    configs = {"flush.messages": "1"}
    configs |= {f"message.timestamp.{side}.max.ms": "3600000" for side in ("before", "after")}
    async with system.kafka.admin() as admin:
        topic = ConfigResource(ConfigResourceType.TOPIC, system.kafka.topic, configs)
        await admin.alter_configs([topic])
    now, hours = datetime.now(UTC), timedelta(hours=2)
    times = {"ahead": now + hours, "old": now - hours, "good": now}
    for key, time in times.items():
        await system.sql("order", INSERT, key, time)
    relay = await system.fleet.relay("order")
    await leaves_only(system)

    found = await asyncio.gather(*(find_records(system.kafka, key, Span()) for key in times))
    for each, time in zip(found, times.values(), strict=True):
        assert envelope.header(each.records[0].headers, envelope.TIME) == time.isoformat().encode()
    assert "too old or too far ahead" in relay.output()
    assert "unavailable" not in relay.output()


@pytest.mark.slow
async def test_a_row_that_the_broker_finds_invalid_holds_only_its_order(system):
    for key in ("first", "bad", "last"):
        await system.sql("order", INSERT, key, datetime.now(UTC))
    relay = await run_patched(system, REFUSE_BAD, "relay", "order")
    await leaves_only(system, "bad")
    await logs(relay, "Kafka refused Noted")
    assert "unavailable" not in relay.output()


@pytest.mark.parametrize(
    "left_behind",
    [
        "UPDATE relay_lease SET holder = 'dead', expires_at = now() + interval '2 hours'",
        "UPDATE outbox SET refusal = 'too large', retry_at = now() + interval '2 hours'",
    ],
    ids=["lease", "hold"],
)
async def test_what_was_set_before_the_clock_stepped_back_does_not_last(system, left_behind):
    await system.sql("order", INSERT, "A", datetime.now(UTC))
    await system.sql("order", left_behind)
    await system.fleet.relay("order")
    await leaves_only(system)
