"""The broker is stopped, killed, frozen and forgetful, and the services ride it out."""

import asyncio

import pytest

from checkout import SERVICES
from saga_lab.stack import Kafka
from saga_runtime.engine.process import STOP_WITHIN_S
from saga_runtime.kafka.clients import TIMEOUT_S
from tests.support.system import until
from tests.support.traffic import STOCK, all_complete, flows, load, logs, place, timed

pytestmark = pytest.mark.slow

LONGEST_WAIT_S = 3 * TIMEOUT_S  # of any one that the services make on Kafka


async def probed(system, path):
    return [await system.client.request(name, "GET", path) for name in SERVICES]


async def readiness_becomes(system, status):
    async def all_answer_so():
        replies = await probed(system, "/readyz?strict=true")
        return all(reply.status == status for reply in replies) and replies

    return await until(all_answer_so, 60)


async def test_orders_taken_while_kafka_is_down_past_every_retry_budget_all_complete(own):
    services = await own.run_all()
    sku = await own.stocked(STOCK)
    await own.kafka.stop()
    async with load(own, sku) as accepted:
        await asyncio.sleep(LONGEST_WAIT_S + 2)
    assert len(await own.sql("order", "SELECT FROM outbox")) == len(accepted) > 100
    await own.kafka.start()
    with timed(f"orders flowed, behind {len(accepted)} others, after a long outage"):
        accepted += await flows(own, sku)
    await all_complete(own, sku, accepted)
    assert services.is_running


@pytest.mark.parametrize("fault", ["killed", "frozen"])
async def test_sigterm_while_kafka_is_down_exits_in_time_and_rows_go_out_after_restart(own, fault):
    services = await own.run_all()
    sku = await own.stocked(STOCK)
    order_ids = await flows(own, sku)
    await own.settled()
    if fault == "killed":
        await own.kafka.kill()
    else:
        own.kafka.pause()
    order_ids += await place(own, sku, 20)
    with timed(f"exit on SIGTERM with Kafka {fault}"):
        await services.stop()
    assert services.returncode == 0, f"a signal ends it after {STOP_WITHIN_S} s"
    assert len(await own.sql("order", "SELECT FROM outbox")) == 20
    await own.kafka.kill()
    await own.kafka.start()
    await services.start()
    await all_complete(own, sku, order_ids)


async def test_publishing_and_consuming_resume_after_kill_9_of_the_broker_under_load(own):
    services = await own.run_all()
    sku = await own.stocked(STOCK)
    async with load(own, sku) as accepted:
        await asyncio.sleep(2)
        await own.kafka.kill()
        await own.kafka.start()
        with timed("orders flowed after a killed broker was back"):
            accepted += await flows(own, sku)
    await all_complete(own, sku, accepted)
    assert services.is_running


async def test_a_broker_frozen_past_the_request_timeout_shows_in_health_and_work_resumes(own):
    await own.run_all()
    sku = await own.stocked(STOCK)
    async with load(own, sku) as accepted:
        await asyncio.sleep(1)
        own.kafka.pause()
        replies, _ = await asyncio.gather(readiness_becomes(own, 503), asyncio.sleep(TIMEOUT_S + 1))
        assert all(reply.json["loops"]["consumer"] != "ok" for reply in replies)
        assert {reply.status for reply in await probed(own, "/readyz")} == {200}
        own.kafka.resume()
        with timed("orders flowed after a frozen broker went on"):
            accepted += await flows(own, sku)
    await readiness_becomes(own, 200)
    await all_complete(own, sku, accepted)


async def test_services_running_or_starting_outlast_a_broker_that_knows_no_topics(own, tmp_path):
    """A real broker does so too briefly to rely on, so an empty one stands at its address."""
    running = await own.fleet.run("order", "inventory")
    sku = await own.stocked(STOCK)
    await own.kafka.kill()
    async with Kafka(tmp_path / "empty", own.kafka.properties, own.kafka.cluster_id):
        order_ids = await place(own, sku, 20)
        starting = asyncio.create_task(own.fleet.run("payment", "shipping"))
        await asyncio.sleep(0)
        await logs(own.fleet.processes[-1], "knows no topics")
        await asyncio.sleep(3)  # for the consumers to join its groups, and be given nothing
    await own.kafka.start()
    with timed("orders flowed after the broker knew the topic again"):
        order_ids += await flows(own, sku)
    await all_complete(own, sku, order_ids)
    assert running.is_running
    assert (await starting).is_running
