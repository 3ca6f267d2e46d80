"""Gives a stopped deployment a long past, by copying the finished orders that it has."""

import asyncio
import itertools

from aiokafka.structs import OffsetAndMetadata

from checkout import SERVICES
from saga_ops.trace.log import Located, Span, find_records
from saga_runtime.kafka.clients import Kafka
from saga_runtime.postgres.database import Database
from saga_runtime.postgres.positions import ADVANCE
from saga_runtime.settings import Environment

_TABLES = dict(zip(SERVICES, ["orders", "reservations", "payments", "shipments"], strict=True))
_COPY = """
    INSERT INTO {table} SELECT copy.* FROM {table} t, generate_series(2, {times}) n,
        md5({key} || ' ' || n) id, jsonb_populate_record(
            t, jsonb_build_object('{key}', left(id, 16), 'customer_id', right(id, 4))) copy
    ORDER BY copy.{key}
"""


async def multiply_rows(env: Environment, times: int) -> None:
    """Rows and step logs grow `times`-fold, under random ids and customers. The books balance."""
    await asyncio.gather(*(_copy_rows(env, service, times) for service in SERVICES))


async def multiply_records(env: Environment, times: int, sample_order_id: str) -> None:
    kafka = Kafka(env)
    records = (await find_records(kafka, sample_order_id, Span())).records
    async with kafka.admin() as admin, kafka.consumer() as reader:
        partitions = await kafka.partitions(admin)
        for partition, end in (await reader.end_offsets(partitions)).items():
            await _pad(kafka, partition.partition, records, end * (times - 1))
        ends = await reader.end_offsets(partitions)
    for service in SERVICES:
        async with Database(env, service).session() as connection:
            await connection.execute(ADVANCE, [p.partition for p in ends], [*ends.values()])
        async with kafka.consumer(group_id=kafka.group(service)) as consumer:
            consumer.assign(partitions)
            await consumer.commit({p: OffsetAndMetadata(end, "") for p, end in ends.items()})


async def _copy_rows(env: Environment, service: str, times: int) -> None:
    async with Database(env, service).session() as connection:
        await connection.execute("SET work_mem = '512MB'")
        for table, key in ((_TABLES[service], "order_id"), ("saga_step_log", "saga_id")):
            await connection.execute(_COPY.format(table=table, key=key, times=times))
        if service == "inventory":
            await connection.execute(
                f"UPDATE stock SET on_hand = supplied - (supplied - on_hand) * {times}"
            )
        await connection.execute("VACUUM ANALYZE")


async def _pad(kafka: Kafka, partition: int, like: list[Located], count: int) -> None:
    """The copies have a key that no order has, and no service reads them."""
    samples = itertools.cycle([(record.value, list(record.headers)) for record in like])
    async with kafka.producer(max_batch_size=900_000) as producer:
        while count > 0:
            batch = producer.create_batch()
            for value, headers in samples:
                if not batch.append(timestamp=None, key=b"history", value=value, headers=headers):
                    break
            count -= batch.record_count()
            await (await producer.send_batch(batch, kafka.topic, partition=partition))
