"""Databases, topic and providers belong to one deployment, and a slip in a setting is refused."""

import asyncio
import json

import pytest
from aiokafka.admin import RecordsToDelete

from checkout import SERVICES
from saga_cli.standin import StandIn
from saga_ops.migrate import migrate
from saga_runtime.errors import UserError
from saga_runtime.postgres.database import Database
from tests.support.orders import body, created, unique
from tests.support.system import deployed, saga, unmigrated, until
from tests.support.traffic import logs, metric

SANDBOX = {"SAGA_PAYMENT_PROVIDER": "", "SAGA_STRIPE_API_KEY": ""}


@pytest.fixture
async def providers():
    async with StandIn() as stand_in:
        yield stand_in


async def refusal(*command, env):
    done = await saga(*command, env=env, timeout_s=30)
    assert done.code == 2, f"saga {' '.join(command)} was not refused"
    assert "Traceback" not in done.err
    return done.err


async def ids(env):
    found = set()
    for service in SERVICES:
        async with Database(env, service).session() as connection:
            found.add(await connection.fetchval("SELECT id FROM saga_deployment"))
    return found


def only_dsn_of(service, env):
    others = {f"SAGA_{name.upper()}_DSN" for name in SERVICES if name != service}
    return {name: value for name, value in env.items() if name not in others}


async def ends(process):
    async def has_ended():
        return not process.is_running

    await until(has_ended)
    assert process.returncode == 2


async def test_staging_is_refused_the_databases_of_production(shop, system):
    dsns = {name: value for name, value in shop.env.items() if name.endswith("_DSN")}
    for command in (["audit"], ["run", "payment"]):
        error = await refusal(*command, env=system.env | dsns)
        assert f"belongs to the topic {shop.kafka.topic}" in error
    with pytest.raises(UserError, match="belongs to the topic"):
        await migrate(system.env | dsns)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    ["status", "audit", "trace O-1", "migrate", "recover order payment"],
)
async def test_one_database_of_another_deployment_is_refused(shop, system, command):
    env = system.env | {"SAGA_PAYMENT_DSN": shop.env["SAGA_PAYMENT_DSN"]}
    assert "belong to different deployments" in await refusal(*command.split(), env=env)


async def test_a_database_on_stripe_is_refused_to_the_sandbox_and_to_the_other_mode(
    infra, providers, tmp_path
):
    async with deployed(infra, tmp_path, providers.env) as system:
        live = {"SAGA_STRIPE_API_KEY": "sk_live_example"}
        for settings, name in ((SANDBOX, "sandbox"), (live, "stripe live")):
            error = await refusal("run", "payment", env=system.env | settings)
            assert f"provider `stripe test`, but these settings use `{name}`" in error


async def test_a_second_deployment_is_refused_the_topic(infra, system):
    second = await unmigrated(infra, {"SAGA_TOPIC": system.kafka.topic})
    with pytest.raises(UserError, match="belongs to another deployment"):
        await migrate(second)


@pytest.mark.slow
async def test_a_topic_in_use_is_refused_after_its_claim_has_aged_out(infra, tmp_path):
    async with deployed(infra, tmp_path, {"SAGA_PARTITIONS": "1"}) as first:
        await first.run_all()
        await first.client.place(body(await first.stocked()), 30)
        async with first.kafka.admin() as admin:
            [partition] = await first.kafka.partitions(admin)
            await admin.delete_records({partition: RecordsToDelete(before_offset=1)})
        second = await unmigrated(infra, {"SAGA_TOPIC": first.kafka.topic})
        alone = only_dsn_of("payment", second)
        assert "another deployment" in await refusal("migrate", "payment", env=alone)
        assert "cannot be taken over" in await refusal("migrate", "--rebind", env=second)
        assert "no deployment yet" in await refusal("run", "payment", env=second)


async def test_an_event_of_another_deployment_is_skipped_and_one_that_names_none_is_ours(shop):
    order = body(sku := await shop.stocked())
    foreign = created(order | {"items": [order["items"][0] | {"quantity": 7}]})
    await shop.publish(foreign, extra_headers=[("ce_deployment", b"another")])
    await shop.caught_up()
    assert (await shop.client.stock(sku))["reserved"] == 0
    assert await metric(shop, "inventory", "saga_events_foreign_total") >= 1
    await logs(shop.fleet.running("inventory")[0], "another deployment's events")

    assert (await shop.client.place(order, 30))["saga"] == "COMPLETED"
    await shop.publish(foreign, extra_headers=[("ce_deployment", b"another")])
    await shop.publish(created(order))
    await shop.caught_up()
    assert (await shop.event_types(order["order_id"])).count("OrderCreated") == 2
    assert (await shop.client.stock(sku))["on_hand"] == 99


async def test_services_migrated_at_once_with_only_their_own_dsn_get_one_id(infra):
    env = await unmigrated(infra)
    await asyncio.gather(*(migrate(only_dsn_of(name, env), [name]) for name in SERVICES * 2))
    assert len(await ids(env)) == 1
    assert await migrate(env) == []


@pytest.mark.parametrize("bound", [0, 1])
async def test_an_interrupted_migration_is_finished_by_the_next(infra, monkeypatch, bound):
    from saga_ops.deployment.binding import Binder

    async def write_then_die(binder, database, deployment):
        if database is binder.databases[bound]:
            raise InterruptedError
        return await write(binder, database, deployment)

    env, write = await unmigrated(infra), Binder._write
    monkeypatch.setattr(Binder, "_write", write_then_die)
    with pytest.raises(InterruptedError):
        await migrate(env)
    monkeypatch.undo()
    await migrate(only_dsn_of("shipping", env), ["shipping"])
    await migrate(env)
    assert len(await ids(env)) == 1


@pytest.mark.slow
async def test_leaving_the_sandbox_takes_no_option_once_no_saga_runs(system, providers):
    await system.fleet.run("order", "inventory")
    sandbox = await system.fleet.run("payment")
    order_id = (await system.client.place(body(sku := await system.stocked())))["order_id"]
    await system.reaches("payment", order_id, "AUTHORIZED")
    assert "still open" in await refusal("run", "payment", env=system.env | providers.env)

    await system.fleet.run("shipping")
    await system.settled()
    await system.fleet.run("payment", env=providers.env)
    await ends(sandbox)
    paid = await system.client.place(body(sku), 30)
    assert providers.ledger[paid["order_id"]].kept == 7000


@pytest.mark.slow
async def test_rebinding_keeps_the_id_and_stops_even_a_paused_process(infra, providers, tmp_path):
    async with deployed(infra, tmp_path, providers.env) as system:
        before, old = await ids(system.env), await system.run_all()
        sku = await system.stocked()
        old.pause()
        system.env |= SANDBOX | {"SAGA_PAYMENT_PROVIDER": "sandbox", "SAGA_TOPIC": unique("t")}
        assert "--rebind" in await refusal("migrate", env=system.env)
        assert (await system.saga("migrate", "--rebind")).code == 0
        await system.publish(created(late := body(sku)))  # on the old topic
        await asyncio.sleep(2)  # as a process that starts after a change does
        old.resume()
        await ends(old)
        assert "start it again with the new settings" in old.output()
        assert await system.status("payment", late["order_id"]) is None

        await system.run_all()
        assert (await system.client.place(body(sku), 30))["saga"] == "COMPLETED"
        assert await ids(system.env) == before
        assert not providers.requests["create"]


@pytest.mark.slow
async def test_a_copy_becomes_a_deployment_of_its_own_on_the_sandbox(infra, providers, tmp_path):
    async with deployed(infra, tmp_path, providers.env) as system:
        before = await ids(system.env)
        assert "of its own" in await refusal("migrate", "--as-copy", env=system.env)
        system.env |= SANDBOX | {"SAGA_TOPIC": unique("t")}
        assert (await system.saga("migrate", "--as-copy")).code == 0
        [after] = await ids(system.env)
        assert after not in before
        await system.run_all()
        assert (await system.client.place(body(await system.stocked()), 30))["saga"] == "COMPLETED"
        assert json.loads((await system.saga("audit", "--json")).out)["ok"]
