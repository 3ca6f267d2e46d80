"""Plans change while sagas run, with old and new replicas side by side."""

import asyncio

import pytest

from saga_runtime import Client
from tests.sagas.parcel import ParcelAsked, Signed
from tests.sagas.parcel.new import parcel
from tests.support.orders import body
from tests.support.system import deployed, until

SERVICES = ("parcel", "depot", "office")
FIRST = ["ParcelAsked", "Packed", "Weighed", "Priced", "Signed"]
SECOND = ["ParcelAsked", "Priced", "Packed", "Insured", "Signed"]


def app(name):
    return {"SAGA_APP": f"tests.sagas.parcel.{name}"}


async def start(client, prefix, count=12):
    ids = [f"{prefix}-{number}" for number in range(count)]
    await asyncio.gather(*(client.start(parcel, each, ParcelAsked()) for each in ids))
    return ids


async def finish(client, ids):
    """The facts of each saga, which must all complete."""
    await asyncio.gather(*(client.signal(parcel, each, Signed()) for each in ids))
    ended = await asyncio.gather(*(client.wait(parcel, each, 60) for each in ids))
    assert {each["saga"] for each in ended} == {"COMPLETED"}
    return [list(each["facts"]) for each in ended]


async def count(system, table, services=SERVICES):
    sql = f"SELECT count(*) FROM {table}"
    return sum([(await system.sql(service, sql))[0][0] for service in services])


@pytest.mark.slow
async def test_a_rolling_upgrade_adds_removes_and_reorders_steps(infra, tmp_path):
    async with deployed(infra, tmp_path, app("old")) as system:
        old = await system.fleet.run(*SERVICES)
        new_owner = await system.fleet.run("parcel", env=app("new"))
        async with Client(old.env) as at_old, Client(new_owner.env) as at_new:
            early, waiting = await start(at_old, "early"), await start(at_new, "waiting")

            async def all_are_held_back():
                return await count(system, "deferred_events", ["office"]) == len(waiting)

            await until(all_are_held_back)
            assert await finish(at_old, early) == [FIRST] * 12
            assert (await at_old.get(parcel, waiting[0]))["saga"] == "RUNNING"
            late = await start(at_old, "late")

            new = await system.fleet.run("depot", "office", env=app("new"))
            async with Client(new.env | {"SAGA_PARCEL_URL": new_owner.url("parcel")}) as client:
                mixed = await start(client, "mixed")
                assert await finish(client, waiting + mixed) == [SECOND] * 24
                await old.stop()
                for saga_id, version in ((late[0], 1), (mixed[0], 2)):
                    traced = await system.saga("trace", saga_id, **app("new"))
                    assert f"version {version} of parcel" in traced.out
                await client.cancel(parcel, late[0])
                undone = await client.wait(parcel, late[0], 60)
                assert (undone["saga"], undone["compensations_run"]) == ("FAILED", ["unpacked"])
                assert await finish(client, late[1:]) == [FIRST] * 11

        async def none_is_deferred():
            return not await count(system, "deferred_events")

        await until(none_is_deferred)
        assert not await count(system, "parked_events")


@pytest.mark.slow
async def test_code_that_would_strand_a_running_saga_does_not_start(infra, tmp_path):
    async with deployed(infra, tmp_path, app("old")) as system, Client(system.env) as client:
        old = await system.fleet.run(*SERVICES)
        ids = await start(client, "running", 3)
        await finish(client, ids[:1])

        async def two_are_running():
            return await count(system, "parcel_steps WHERE is_running", ["depot"]) == 2

        await until(two_are_running)
        for service, name, cure in (("parcel", "alone", "`earlier`"), ("depot", "edited", "back")):
            refused = await system.saga("run", service, **app(name))
            assert refused.code == 2
            assert "2 running sagas began under version 1 of parcel" in refused.err
            assert cure in refused.err
        await finish(client, ids[1:])
        await system.caught_up(*SERVICES)
        await old.stop()
        await system.fleet.run(*SERVICES, env=app("alone"))
        assert "Packed" in (await client.get(parcel, ids[0]))["facts"]
        assert await finish(client, await start(client, "next", 1)) == [SECOND]


@pytest.mark.slow
async def test_the_checkout_runs_with_a_step_before_its_first(infra, tmp_path):
    async with deployed(infra, tmp_path, {"SAGA_APP": "tests.sagas.gift_wrap"}) as system:
        await system.fleet.run("order", "wrapping", "inventory", "payment", "shipping")
        sku = await system.stocked(3)
        orders = await asyncio.gather(*(system.client.place(body(sku), 30) for _ in range(5)))
        failed = [each for each in orders if each["saga"] != "COMPLETED"]
        assert [each["failed_step"] for each in failed] == ["inventory"] * 2
        assert "unwrapped" in failed[0]["compensations_run"]
        assert (await system.client.stock(sku))["on_hand"] == 0
        done = next(each["order_id"] for each in orders if each not in failed)
        for service in ("order", "wrapping", "shipping"):
            assert (await system.client.erase(service, {"saga_ids": [done]}))["erased"] == 1
