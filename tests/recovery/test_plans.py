"""Recovering a plan whose steps write to tables of its own."""

import asyncio

import pytest

from saga_lab.routes import SagaAt
from tests.recovery.restoring import at_rest, backed_up, contents, recovered
from tests.support.system import deployed

pytestmark = pytest.mark.slow


async def trip(system, saga_id, **fields):
    at = SagaAt(system.app.plans[0], saga_id)
    await at.start(system.client, {"flight": "XY1", "card": "tok", "price_minor": 9} | fields)
    return (await at.get(system.client, wait_s=30))["saga"]


@pytest.mark.parametrize("driver", ["choreography", "orchestration"])
async def test_sql_is_done_again_in_the_order_of_its_commits(infra, tmp_path, driver):
    settings = {"SAGA_APP": "examples.travel", "SAGA_DRIVER": driver, "SAGA_PARTITIONS": "12"}
    async with deployed(infra, tmp_path, settings) as system:
        services = await system.run_all()
        crowd = asyncio.gather(*(trip(system, f"T-{n}", hotel="H1") for n in range(100)))
        backups = await backed_up(infra, system, tmp_path, system.app.services)
        for number in range(8):  # H2's one room is held and freed, in turn
            assert await trip(system, f"no-{number}", hotel="H2", card="declined") == "FAILED"
        assert await trip(system, "last", hotel="H2") == "COMPLETED"
        assert await trip(system, "late", hotel="H2") == "FAILED"
        await crowd
        await at_rest(system)
        await services.stop()
        before = await contents(system, hotels="rooms")

        await asyncio.gather(*(backup.restore() for backup in backups.values()))
        for _ in range(2):  # the second finds nothing to do
            assert "Look at these" not in await recovered(system, *backups)
            assert await contents(system, hotels="rooms") == before
        await services.start()
        assert await trip(system, "after", hotel="H1") == "COMPLETED"


async def test_sql_that_gives_another_result_is_rolled_back_and_escalated(infra, tmp_path):
    async with deployed(infra, tmp_path, {"SAGA_APP": "examples.travel"}) as system:
        services = await system.run_all()
        backups = await backed_up(infra, system, tmp_path, ["hotels"])
        await system.sql("hotels", "INSERT INTO rooms VALUES ('NEW', 3)")
        assert [await trip(system, name, hotel=name) for name in ("NEW", "H2")] == ["COMPLETED"] * 2
        await at_rest(system)
        await services.stop()
        await backups["hotels"].restore()

        assert "gave another result" in await recovered(system, "hotels")
        assert await system.sql("hotels", "SELECT FROM rooms WHERE hotel = 'H2' AND free = 0")
        await services.start()
        await system.caught_up()
        assert "RoomHeld is now refused" in (await system.saga("parked", "show", "hotels:NEW")).out
        assert (await system.saga("parked", "done", "hotels:NEW")).code == 0
        assert (await system.settled()).backlog["hotels"]["escalated"] == 0
