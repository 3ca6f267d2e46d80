"""Another program may publish in Kafka transactions. Only what it commits has happened."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from aiokafka import TopicPartition

from saga_lab.stack import Kafka
from saga_ops.trace.log import Span, find_records
from saga_runtime.envelope import Envelope
from saga_runtime.kafka.fetching import fetch, leaders
from tests.support.orders import body, created, unique
from tests.support.system import deployed, until


@pytest.fixture(scope="module")
async def broker(tmp_path_factory):
    """By default, transactions need three brokers."""
    kafka = Kafka(tmp_path_factory.mktemp("transactions") / "kafka")
    for name in ("replication.factor", "min.isr", "num.partitions"):
        kafka.properties[f"transaction.state.log.{name}"] = "1"
    async with kafka:
        yield kafka


@pytest.fixture
async def system(infra, broker, tmp_path):
    servers = replace(infra, bootstrap=broker.bootstrap)
    async with deployed(servers, tmp_path, {"SAGA_PARTITIONS": "1"}) as fresh:
        yield fresh


@asynccontextmanager
async def publisher(system):
    async with system.kafka.producer(transactional_id=unique("publisher")) as producer:
        yield producer


async def send(system, producer, sku):
    """Publishes a new order, and returns its id."""
    envelope = Envelope.of(created(body(sku)), "test")
    value, key = envelope.payload.encode(), envelope.key.encode()
    headers = envelope.headers(datetime.now(UTC))
    await producer.send_and_wait(system.kafka.topic, value, key, headers=headers)
    return envelope.key


async def reserved(system):
    return {row[0] for row in await system.sql("inventory", "SELECT order_id FROM reservations")}


async def has_reserved(system, order_ids):
    return await reserved(system) >= set(order_ids)


async def test_only_committed_events_are_applied_or_traced(system):
    await system.fleet.run("inventory", relay=False)
    sku = await system.stocked()
    async with publisher(system) as one, publisher(system) as other:
        await one.begin_transaction()
        await other.begin_transaction()
        aborted, committed = [await send(system, one, sku)], [await send(system, other, sku)]
        aborted.append(await send(system, one, sku))
        await one.abort_transaction()
        async with one.transaction():
            committed.append(await send(system, one, sku))
        await one.begin_transaction()
        aborted.append(await send(system, one, sku))
        await one.abort_transaction()
        await other.commit_transaction()
    # A broker writes a transaction's marker only after it has answered the producer.
    async with system.kafka.producer() as relay:
        committed.append(await send(system, relay, sku))
    await until(lambda: has_reserved(system, committed))

    assert await reserved(system) == set(committed)
    for order_id in aborted + committed:
        found = await find_records(system.kafka, order_id, Span())
        assert len(found.records) == (order_id in committed)

    # A reader may start anywhere, even inside a transaction.
    partition = TopicPartition(system.kafka.topic, 0)
    async with system.kafka.consumer() as reader:
        end = (await reader.end_offsets([partition]))[partition]
        [leader] = await leaders(reader, [partition])
        chunks = [(await fetch(reader, leader, {partition: n}))[partition] for n in range(end)]
    whole = [record.offset for record in chunks[0].records]
    for start, chunk in enumerate(chunks):
        assert [record.offset for record in chunk.records] == [n for n in whole if n >= start]


async def test_deadlines_wait_for_an_event_behind_an_open_transaction(system):
    await system.fleet.run("inventory", relay=False)
    sku = await system.stocked()
    async with publisher(system) as slow, system.kafka.producer() as relay:
        await slow.begin_transaction()
        undecided = await send(system, slow, sku)
        behind = await send(system, relay, sku)
        reading = asyncio.create_task(system.caught_up("inventory"))  # as a deadline does
        found = await find_records(system.kafka, undecided, Span())
        assert (found.records, found.is_blocked) == ([], True)
        await asyncio.wait([reading], timeout=1)
        assert (reading.done(), await reserved(system)) == (False, set())
        await slow.abort_transaction()
        await reading
    assert await reserved(system) == {behind}
