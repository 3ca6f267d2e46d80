"""Each event takes effect once, while replicas, databases and the topic change underneath."""

import asyncio
from urllib.parse import urlsplit

import asyncpg
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewPartitions, RecordsToDelete

from checkout import SERVICES
from saga_runtime.errors import OutageError
from saga_runtime.kafka.clients import partition_for
from saga_runtime.kafka.consumer import _GROUP_OPTIONS
from saga_runtime.postgres.database import Database
from tests.support.orders import body, created, line
from tests.support.system import until
from tests.support.traffic import (
    STOCK,
    all_complete,
    drained,
    flows,
    load,
    logs,
    metric,
    parked,
    place,
    timed,
)

POLL_INTERVAL_S = _GROUP_OPTIONS["max_poll_interval_ms"] / 1000


def all_but(service):
    return [name for name in SERVICES if name != service]


async def group_of(system, service):
    """Its state, and its members' ids, which are new after any departure."""
    async with system.kafka_clients.admin() as admin:
        [reply] = await admin.describe_consumer_groups([system.kafka_clients.group(service)])
    [(_, _, state, _, _, members, *_)] = reply.groups
    return state, {member[0] for member in members}


async def delete_all_records(system):
    kafka = system.kafka_clients
    async with kafka.admin() as admin, kafka.consumer() as reader:
        ends = await reader.end_offsets(await kafka.partitions(admin))
        await admin.delete_records({p: RecordsToDelete(end) for p, end in ends.items()})


async def go_quiet(system, *services):
    """Until the running services have published and read all that they are going to."""
    for _ in range(2):
        await system.caught_up(*services)
        for service in services:
            await drained(system, service)
    await system.caught_up(*services)


@pytest.mark.slow
async def test_a_service_killed_while_its_database_is_down_catches_up_and_parks_nothing(own):
    async def allow_connections(is_allowed):
        name = urlsplit(own.env["SAGA_PAYMENT_DSN"]).path.removeprefix("/")
        admin = await asyncpg.connect(own.postgres.admin_dsn)
        await admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS {is_allowed}")
        query = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1"
        await admin.execute(query, name)
        await admin.close()

    _, payment = await asyncio.gather(own.fleet.run(*all_but("payment")), own.fleet.run("payment"))
    sku = await own.stocked(STOCK)
    await allow_connections(False)
    order_ids = await place(own, sku, 50)
    await logs(payment, '"loop": "writer"')  # it has events in hand
    await asyncio.sleep(1)  # longer than it waits between commits of its offsets
    await payment.kill()
    await asyncio.gather(allow_connections(True), payment.start())
    await all_complete(own, sku, order_ids)


@pytest.mark.slow
async def test_a_replica_added_and_removed_ten_times_under_load_skips_and_doubles_nothing(
    own, tmp_path
):
    own.fleet.env["SAGA_SANDBOX_LEDGER"] = str(ledger := tmp_path / "ledger")
    ledger.mkdir()
    first = await own.run_all()
    sku = await own.stocked(STOCK)
    async with load(own, sku) as accepted:
        for _ in range(10):
            replica = await own.run_all()
            assert len((await group_of(own, "payment"))[1]) == 2
            await asyncio.sleep(0.3)
            await replica.stop()
            assert replica.returncode == 0
    await all_complete(own, sku, accepted)
    assert first.is_running
    assert sorted(entry.read_text() for entry in ledger.iterdir()) == sorted(accepted)


@pytest.mark.slow
async def test_orders_flow_again_after_kill_9_of_a_replica(own):
    await own.run_all()
    replica = await own.run_all()
    sku = await own.stocked(STOCK)
    async with load(own, sku) as accepted:
        accepted += await flows(own, sku)
        await replica.kill()
        with timed("orders flowed after a replica was killed"):
            accepted += await flows(own, sku)
    await all_complete(own, sku, accepted)


@pytest.mark.slow
async def test_a_provider_call_that_outlasts_the_poll_interval_disturbs_nothing(own, tmp_path):
    (ledger := tmp_path / "ledger").mkdir()
    latency_ms = str((POLL_INTERVAL_S + 2) * 1000)
    settings = {"SAGA_SANDBOX_LATENCY_MS": latency_ms, "SAGA_SANDBOX_LEDGER": str(ledger)}
    await asyncio.gather(own.fleet.run(*all_but("payment")), own.fleet.run("payment", env=settings))
    sku = await own.stocked(STOCK)
    group = await group_of(own, "payment")
    [slow] = await place(own, sku, 1)
    await own.reaches("payment", slow, "AUTHORIZING")

    free = await place(own, sku, 20, items=[line(sku, unit_price_minor=0)])  # they need no call
    for order_id in free:
        assert (await own.client.order(order_id, wait_s=30))["saga"] == "COMPLETED"
    assert (await own.client.order(slow))["saga"] == "RUNNING"
    await all_complete(own, sku, [slow, *free])
    assert await group_of(own, "payment") == group
    assert [entry.read_text() for entry in ledger.iterdir()] == [slow]


@pytest.mark.slow
async def test_events_waiting_on_a_row_lock_at_sigterm_are_applied_once_after_a_restart(own):
    _, inventory = await asyncio.gather(
        own.fleet.run(*all_but("inventory")), own.fleet.run("inventory")
    )
    sku = await own.stocked(STOCK)
    async with Database(own.env, "inventory").session() as holder, holder.transaction():
        await holder.execute("SELECT FROM stock FOR UPDATE")
        order_ids = await place(own, sku, 20)
        await until(lambda: own.sql("inventory", "SELECT FROM deferred_events"))
        with timed("exit on SIGTERM while waiting on a row lock"):
            await inventory.stop()
        assert inventory.returncode == 0
        assert await own.sql("inventory", "SELECT FROM reservations") == []
    await inventory.start()
    await all_complete(own, sku, order_ids)


@pytest.mark.slow
async def test_a_replica_stuck_past_the_poll_interval_gives_up_its_partitions_and_returns(own):
    async def has_left():
        return await group_of(own, "inventory") == ("Empty", set())

    await own.run_all()
    sku = await own.stocked(STOCK)
    async with Database(own.env, "inventory").session() as holder, holder.transaction():
        await holder.execute("LOCK TABLE stock")
        order_ids = await place(own, sku, 20)
        await until(has_left)
    with timed("orders flowed after a stuck replica was freed"):
        order_ids += await flows(own, sku)
    await all_complete(own, sku, order_ids)


async def test_a_partition_cut_back_behind_the_groups_offset_is_reported_and_read_again(own):
    kafka, order = own.kafka_clients, created(body())
    await own.publish(order)
    home = TopicPartition(kafka.topic, partition_for(order.order_id, 4))
    async with kafka.consumer(group_id=kafka.group("inventory")) as earlier:
        earlier.assign([home])
        await earlier.commit({home: 500})
    await own.fleet.run("inventory")
    await own.reaches("inventory", order.order_id, "REFUSED")
    [gap] = await parked(own, "inventory")
    assert "cut back to before offset 500" in gap["cause"]


@pytest.mark.slow
@pytest.mark.parametrize("service", SERVICES)
async def test_records_deleted_past_a_stopped_services_offset_are_reported_and_settle(own, service):
    others = all_but(service)
    running, stopped = await asyncio.gather(own.fleet.run(*others), own.fleet.run(service))
    sku = await own.stocked(STOCK)
    await flows(own, sku)
    await own.caught_up()
    if service == "order":  # it has to take the orders first
        running.pause()
        order_ids = await place(own, sku, 10, timeout_s=4)
        await drained(own, "order")
        await stopped.stop()
        running.resume()
        for order_id in order_ids:
            await own.reaches("payment", order_id, "CHARGED")
    else:
        await stopped.stop()
        order_ids = await place(own, sku, 10, timeout_s=4)
    await go_quiet(own, *others)
    await delete_all_records(own)

    await stopped.start()
    report = await own.settled()
    assert (report.orders["completed"], report.orders["failed"]) == (20, len(order_ids))
    gaps = await parked(own, service)
    assert 0 < len(gaps) == len({gap["partition"] for gap in gaps})
    assert all("were deleted before they were read" in gap["cause"] for gap in gaps)
    assert gaps[0]["cause"] in stopped.output()
    assert await metric(own, service, "saga_events_missed_total") >= len(order_ids)


@pytest.mark.slow
async def test_a_capture_in_flight_whose_cancellation_is_deleted_unread_is_refunded(own):
    _, payment = await asyncio.gather(own.fleet.run(*all_but("payment")), own.fleet.run("payment"))
    await own.caught_up()  # with the claim, whose loss would be a second gap
    order = body(await own.stocked(), payment_method="pm_capture_slow")
    order_id = (await own.client.place(order))["order_id"]
    await own.reaches("payment", order_id, "CAPTURING")
    await payment.kill()
    await own.client.cancel(order_id)
    await go_quiet(own, *all_but("payment"))
    await delete_all_records(own)

    await payment.start()
    assert (await own.settled()).orders["failed"] == 1
    assert await own.status("payment", order_id) == "REFUNDED"
    [gap] = await parked(own, "payment")
    assert "were deleted before they were read" in gap["cause"]


@pytest.mark.slow
async def test_partitions_added_with_sagas_in_flight_leave_none_behind(own):
    await own.run_all(env={"SAGA_SANDBOX_LATENCY_MS": "300"})
    sku, kafka = await own.stocked(STOCK), own.kafka_clients
    async with load(own, sku) as accepted, kafka.admin() as admin, kafka.consumer() as reader:
        await asyncio.sleep(1)
        await admin.create_partitions({kafka.topic: NewPartitions(7)})

        async def all_are_in_use():
            ends = await reader.end_offsets(await kafka.partitions(admin))
            return len(ends) == 7 and all(ends.values())

        await until(all_are_in_use)
    await all_complete(own, sku, accepted)


async def test_a_cancellation_from_inside_the_kafka_client_is_an_outage(system):
    with pytest.raises(OutageError):
        async with system.kafka.consumer():
            raise asyncio.CancelledError


async def test_any_error_from_inside_the_kafka_client_is_an_outage_and_ours_is_not(system):
    with pytest.raises(OutageError, match="AttributeError"):
        async with system.kafka.consumer() as consumer:
            await consumer.end_offsets([None])
    with pytest.raises(ZeroDivisionError):
        async with system.kafka.consumer():
            _ = 1 / 0
