"""Every committed event reaches the topic, in its order's order, whatever befalls the relay."""

import asyncio
import json

import pytest
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from outbox_relay.outbox import _REMOVE_AND_READ
from saga_ops.audit.report import run_audit
from saga_runtime import envelope
from saga_runtime.kafka.claims import CLAIM_TYPE
from saga_runtime.kafka.clients import Kafka
from saga_runtime.postgres.database import Database
from tests.support.orders import body, line
from tests.support.system import until
from tests.support.traffic import (
    STOCK,
    all_complete,
    drained,
    logs,
    metric,
    place,
    run_patched,
    timed,
)

INSERT = """
    INSERT INTO outbox (id, aggregateid, type, source, payload)
    SELECT key, key, 'Noted', 'test', '{}' FROM unnest($1::text[]) key
"""
FREEZE_WITH_ROWS_IN_HAND = """
import os, signal, outbox_relay.relay as relay
publish = relay.publish
async def freeze_first(*arguments):
    relay.publish = publish
    print("freezing", flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)
    await publish(*arguments)
    print("sent late", flush=True)
relay.publish = freeze_first
"""


async def on_topic(system):
    """Each record's order and type, a partition at a time."""
    kafka, found = Kafka(system.env), []
    async with kafka.admin() as admin, kafka.consumer(fetch_max_wait_ms=10) as reader:
        for partition, end in (await reader.end_offsets(await kafka.partitions(admin))).items():
            reader.assign([partition])
            while await reader.position(partition) < end:
                records = (await reader.getmany(timeout_ms=100)).get(partition, ())
                found += [
                    (r.key.decode(), envelope.header(r.headers, envelope.TYPE).decode())
                    for r in records
                    if envelope.header(r.headers, envelope.TYPE) != CLAIM_TYPE
                ]
    return found


async def test_a_commit_delayed_until_a_later_one_is_published_is_published_too(own):
    await own.fleet.relay("order")
    async with Database(own.env, "order").session() as slow, slow.transaction():
        await slow.execute(INSERT, ["A"])
        await own.sql("order", INSERT, ["B"])
        await drained(own)
        assert await on_topic(own) == [("B", "Noted")]
    await drained(own)
    assert sorted(await on_topic(own)) == [("A", "Noted"), ("B", "Noted")]


async def make_again_unsafely(kafka):
    async def is_made():
        return (await admin.create_topics([NewTopic(kafka.topic, 4, 1)])).topic_errors[0][1] == 0

    async with kafka.admin() as admin:
        await admin.delete_topics([kafka.topic])
        await until(is_made)


async def test_a_row_that_an_unsafe_topic_acknowledged_is_kept_and_sent_again(own):
    kafka = own.kafka_clients
    relay = await run_patched(own, FREEZE_WITH_ROWS_IN_HAND, "relay", "order")
    await own.sql("order", INSERT, ["A"])
    await logs(relay, "freezing")
    await make_again_unsafely(kafka)
    relay.resume()
    await logs(relay, "flush.messages=1")
    assert await on_topic(own) == [("A", "Noted")]
    assert len(await own.sql("order", "SELECT FROM outbox")) == 1

    async with kafka.admin() as admin:
        safe = ConfigResource(ConfigResourceType.TOPIC, kafka.topic, {"flush.messages": "1"})
        await admin.alter_configs([safe])
    await drained(own)
    assert await on_topic(own) == [("A", "Noted")] * 2


@pytest.mark.slow
async def test_an_idle_relay_notices_a_topic_that_was_made_again_unsafely(own):
    service = await own.fleet.run("order")
    await make_again_unsafely(own.kafka_clients)
    await logs(service, "flush.messages=1")


@pytest.mark.slow
async def test_three_relays_after_an_outage_publish_each_creation_before_its_cancellation(own):
    await own.fleet.run("order", relay=False)
    await own.kafka.stop()
    order_ids = await place(own, "SKU-77", 100)
    await asyncio.gather(*map(own.client.cancel, order_ids))
    await asyncio.gather(own.kafka.start(), *(own.fleet.relay("order") for _ in range(3)))
    await drained(own)
    events = await on_topic(own)
    for order_id in order_ids:
        assert events.index((order_id, "OrderCreated")) < events.index((order_id, "OrderCancelled"))


@pytest.mark.slow
async def test_a_standby_replaces_a_relay_frozen_mid_batch_whose_duplicates_change_nothing(own):
    await own.run_all(relay=False)
    await own.fleet.relay("inventory", "payment", "shipping")
    sku = await own.stocked(STOCK)
    standby = await own.fleet.relay("order")
    standby.pause()  # started already, so that the figure is the takeover alone
    await own.sql("order", "UPDATE relay_lease SET expires_at = now()")
    order_ids = await place(own, sku, 20)
    active = await run_patched(own, FREEZE_WITH_ROWS_IN_HAND, "relay", "order")
    await logs(active, "freezing")
    with timed("a standby relay took over"):
        standby.resume()
        await until(lambda: own.sql("inventory", "SELECT FROM reservations"))
    await all_complete(own, sku, order_ids)
    before = await on_topic(own)

    active.resume()
    await logs(active, "sent late")
    await own.caught_up()
    late = [(order_id, "OrderCreated") for order_id in order_ids]
    assert sorted(await on_topic(own)) == sorted(before + late)
    assert await metric(own, "inventory", "saga_events_duplicate_total") == len(late)
    await all_complete(own, sku, order_ids)


@pytest.mark.slow
async def test_an_event_over_the_topics_size_limit_holds_only_its_order_until_that_is_raised(own):
    async def limit_to(size_bytes):
        configs = {"flush.messages": "1", "max.message.bytes": str(size_bytes)}
        topic = ConfigResource(ConfigResourceType.TOPIC, own.kafka_clients.topic, configs)
        async with own.kafka_clients.admin() as admin:
            await admin.alter_configs([topic])

    await own.run_all(relay=False)
    sku = await own.stocked(STOCK)
    small = await place(own, sku, 10)
    large = (await own.client.place(body(items=[line(sku, 1, 1)] * 1000)))["order_id"]
    await own.client.cancel(large)
    small += await place(own, sku, 10)
    await limit_to(20_000)
    relay = await own.fleet.relay("order", "inventory", "payment", "shipping")

    for order_id in small:
        assert (await own.client.order(order_id, wait_s=30))["saga"] == "COMPLETED"
    assert large not in dict(await on_topic(own))
    assert (await run_audit(own.env)).backlog["order"]["refused_by_kafka"] == 1
    assert "over the topic's max.message.bytes" in relay.output()

    await limit_to(1_000_000)
    assert (await own.settled()).orders["failed"] == 1
    assert (await own.event_types(large))[:2] == ["OrderCreated", "OrderCancelled"]


@pytest.mark.slow
async def test_delivery_goes_on_under_an_old_snapshot_and_its_cost_recovers_afterwards(own):
    async def pages_read_by_a_poll():
        explain = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {_REMOVE_AND_READ}"
        [plan] = json.loads(await database.fetch_value(explain, [], 2000, True))
        return plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"]

    database, keys = Database(own.env, "order"), [f"O-{number}" for number in range(50_000)]
    await own.fleet.relay("order")
    async with database.session() as old, old.transaction(isolation="repeatable_read"):
        await old.execute("SELECT FROM outbox")
        with timed("50,000 events passed an old snapshot"):
            for start in range(0, len(keys), 1000):
                await database.fetch(INSERT, keys[start : start + 1000])
            await drained(own)
        burdened = await pages_read_by_a_poll()
    assert sorted(key for key, _ in await on_topic(own)) == sorted(keys)

    await own.sql("order", "VACUUM outbox")  # as autovacuum does, within a minute
    recovered = await pages_read_by_a_poll()
    database.close()
    print(f"pages read by a poll: {burdened}, then {recovered}")
    assert recovered < 20 < burdened
