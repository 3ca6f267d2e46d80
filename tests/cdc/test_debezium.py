"""Real Debezium, under the role and the configuration that `saga cdc` prints."""

import asyncio
import json
import re
import socket
import ssl
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import asyncpg
import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from checkout import SERVICES
from saga_lab.stack.connect import drop_slots, tear_down
from saga_runtime import envelope
from saga_runtime.postgres.slot import SLOT
from tests.support.images import ROOT
from tests.support.system import until
from tests.support.traffic import STOCK, all_complete, drained, flows, load, logs, metric, place

pytestmark = pytest.mark.slow

INSERT = """
    INSERT INTO outbox
        (id, aggregateid, type, source, payload, causation_id, traceparent, created_at)
    VALUES ($1, $2, 'Noted', 'order', $3, $4, $5, $6)
"""
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


async def under_cdc(cdc):
    """Starts everything, and returns a SKU in stock."""
    await cdc.connect.set_up()
    await asyncio.gather(cdc.connect.start(), cdc.run_all(relay=False))
    return await cdc.stocked(STOCK)


async def notes(cdc):
    """Each copy of each `Noted` record, by its id."""
    copies = defaultdict(list)
    async with cdc.kafka.admin() as admin, cdc.kafka.consumer() as reader:
        reader.assign(partitions := await cdc.kafka.partitions(admin))
        for partition, end in (await reader.end_offsets(partitions)).items():
            while await reader.position(partition) < end:
                r = await reader.getone(partition)
                if envelope.header(r.headers, envelope.TYPE) == b"Noted":
                    copy = (r.partition, r.key, r.value, list(r.headers), r.timestamp)
                    copies[envelope.header(r.headers, envelope.ID).decode()].append(copy)
    return copies


async def as_admin(cdc, *statements):
    admin = await asyncpg.connect(cdc.admin_dsn)
    try:
        for statement in statements:
            await admin.execute(statement)
    finally:
        await admin.close()


async def alter_topic(cdc, configs):
    async with cdc.kafka.admin() as admin:
        topic = ConfigResource(ConfigResourceType.TOPIC, cdc.kafka.topic, configs)
        await admin.alter_configs([topic])


async def slot_is(cdc, column):
    async def is_so():
        return (await cdc.sql("order", SLOT))[0][column]

    await until(is_so)


async def status_of_order(cdc):
    status = await cdc.saga("status")
    return status.code, " ".join(status.out.split())


async def test_records_equal_the_polling_relays(cdc):
    now = datetime.now(UTC)
    rows = [
        (f"{key}/{n}", key, payload, cause, trace, time)
        for n, (key, payload, cause, trace, time) in enumerate(
            (key, payload, cause, trace, time)
            for key in ("O-1", "O-2", "007", "1.0", "true", 'é "☃" \\')
            for payload in ('{"b":  1.50, "a":"\\u00e9 ☃", "b":null}', f'{{"x":"{"y" * 9000}"}}')
            for cause in (None, "O-1/Earlier")
            for trace in (None, TRACEPARENT)
            for time in (now.replace(microsecond=120_999), now.replace(microsecond=0))
        )
    ]
    await cdc.connect.set_up()
    await cdc.connect.start()
    for row in rows:
        await cdc.sql("order", INSERT, *row)

    async def has_copies(count):
        copies = await notes(cdc)
        return [len(each) for each in copies.values()] == [count] * len(rows) and copies

    await until(lambda: has_copies(1))
    await cdc.fleet.relay("order")  # no sweeper runs, so the same rows are still there
    copies = await until(lambda: has_copies(2))
    for by_debezium, by_relay in copies.values():
        assert by_debezium == by_relay
    assert len({copy[0] for copy, _ in copies.values()}) > 1  # partitions


async def test_orders_flow_once_with_the_least_privileges_and_tools_agree(cdc):
    sku = await under_cdc(cdc)
    order_ids = await flows(cdc, sku)
    await all_complete(cdc, sku, order_ids)

    assert len(await cdc.event_types(order_ids[0])) == 8
    assert [await metric(cdc, each, "saga_cdc_resent_total") for each in SERVICES] == [0] * 4
    for name in re.findall(r"saga_cdc_\w+", (ROOT / "deploy/alerts.yml").read_text()):
        await metric(cdc, "order", name)
    status = await cdc.saga("status", "--json")
    assert status.code == 0
    assert json.loads(status.out)["services"]["order"]["cdc"]["is_connected"]

    connector = cdc.connect.connectors[0]
    password = (cdc.connect.directory / "password").read_text()
    server = urlsplit(cdc.admin_dsn)
    login = {"host": server.hostname, "port": server.port, "user": connector.role}
    role = await asyncpg.connect(**login, password=password, database=connector.database)
    for table in ("outbox", "orders"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await role.fetch(f"SELECT FROM {table}")
    await role.close()
    with (
        socket.create_connection(("127.0.0.1", cdc.connect.port), timeout=10) as rest,
        pytest.raises(ssl.SSLError, match=r"HANDSHAKE_FAILURE|EOF"),  # not: a bad certificate
    ):
        ssl.create_default_context().wrap_socket(rest, server_hostname="localhost")

    # A quiet outbox must not hold back the WAL that other databases write.
    await as_admin(cdc, "CREATE TEMPORARY TABLE t ()", "SELECT pg_switch_wal()")
    [(written,)] = await cdc.sql("order", "SELECT pg_current_wal_lsn()")

    async def slots_have_moved():
        return all([(await cdc.sql(each, SLOT))[0]["position"] >= written for each in SERVICES])

    await until(slots_have_moved, 60)


@pytest.mark.parametrize("fate", ["dropped", "lost"])
async def test_no_order_goes_with_a_slot(cdc, fate):
    sku = await under_cdc(cdc)
    order_ids = await flows(cdc, sku)
    await cdc.settled()
    await cdc.connect.kill()
    order_ids += await place(cdc, sku, 30)

    code, status = await status_of_order(cdc)
    assert code == 1
    assert "connector is stopped" in status
    assert "its connector is stopped" in (await cdc.saga("trace", order_ids[-1])).out
    assert await metric(cdc, "order", "saga_cdc_connected") == 0
    lag_bytes = await metric(cdc, "order", "saga_cdc_lag_bytes")
    assert await metric(cdc, "order", "saga_cdc_retained_bytes") >= lag_bytes > 10_000

    if fate == "lost":
        await as_admin(cdc, "ALTER SYSTEM SET max_slot_wal_keep_size=0", "SELECT pg_reload_conf()")
        await as_admin(cdc, *["CREATE TABLE t (); DROP TABLE t", "SELECT pg_switch_wal()"] * 3)
        await as_admin(cdc, "CHECKPOINT", "ALTER SYSTEM RESET ALL", "SELECT pg_reload_conf()")
        await slot_is(cdc, "is_lost")
        assert "is lost" in (await cdc.saga("trace", order_ids[-1])).out
        assert await metric(cdc, "order", "saga_cdc_slot_lost") == 1
    await drop_slots(cdc.admin_dsn)
    assert "has no replication slot" in (await cdc.saga("trace", order_ids[-1])).out
    assert len(await cdc.sql("order", "SELECT FROM outbox")) == 30

    await cdc.connect.start()  # with its old offsets, and a new slot that begins after those orders
    await all_complete(cdc, sku, order_ids)
    assert await metric(cdc, "order", "saga_cdc_resent_total") == 30
    assert (await status_of_order(cdc))[0] == 0


async def test_a_record_that_kafka_refuses_stays_and_stops_no_other(cdc):
    await alter_topic(cdc, {"flush.messages": "1", "message.timestamp.before.max.ms": "3600000"})
    sku = await under_cdc(cdc)
    now = datetime.now(UTC)
    await cdc.sql("order", INSERT, "old", "old", "{}", None, None, now - timedelta(hours=2))
    await cdc.sql("order", INSERT, "huge", "huge", json.dumps("x" * 2_000_000), None, None, now)

    async def only_the_huge_one_is_held():
        rows = await cdc.sql("order", "SELECT id, refusal IS NOT NULL FROM outbox")
        return dict(rows) == {"huge": True}

    await flows(cdc, sku)
    await until(only_the_huge_one_is_held, 60)
    assert list(await notes(cdc)) == ["old"]
    assert "skipping" in (await cdc.saga("parked", "list")).out


async def test_a_row_stays_while_its_topic_could_lose_it(cdc):
    await under_cdc(cdc)
    await alter_topic(cdc, {})  # one replica, which no longer syncs
    await cdc.sql("order", INSERT, "note", "note", "{}", None, None, datetime.now(UTC))
    await logs(cdc.fleet.running("order")[0], "could lose events")
    assert list(await notes(cdc)) == ["note"]
    assert len(await cdc.sql("order", "SELECT FROM outbox")) == 1

    await alter_topic(cdc, {"flush.messages": "1"})
    await drained(cdc)


async def test_switching_either_way_under_load_loses_nothing(cdc):
    """The worst way: each relay stops, with events unsent, before the other starts."""
    await cdc.run_all(relay=False)
    relay, sku = await cdc.fleet.relay(*SERVICES), await cdc.stocked(STOCK)
    async with load(cdc, sku) as accepted:
        order_ids = await flows(cdc, sku)
        await relay.kill()
        order_ids += await place(cdc, sku, 10)  # their rows are older than the trigger
        await cdc.connect.set_up()
        await cdc.connect.start()
        order_ids += await flows(cdc, sku)
        assert (await cdc.client.order(order_ids[20], wait_s=60))["saga"] == "COMPLETED"

        await cdc.connect.kill()
        order_ids += await place(cdc, sku, 10)
        await tear_down(cdc.admin_dsn, cdc.env, SERVICES)
        await relay.start()
        order_ids += await flows(cdc, sku)
    await all_complete(cdc, sku, order_ids + accepted)
    await drained(cdc)
    assert not await cdc.sql("order", SLOT)
    assert (await status_of_order(cdc))[0] == 0
