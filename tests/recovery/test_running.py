"""A service that is running when its database goes back in time."""

import asyncio
import copy

import pytest

from checkout import SERVICES
from saga_cli.standin import StandIn
from saga_lab.stack import Kafka, Postgres
from tests.faults.postgres_servers import Standby, as_admin, dsns_at
from tests.recovery.restoring import at_rest, backed_up, contents, recovered
from tests.support.infra import Infra
from tests.support.orders import body
from tests.support.system import deployed
from tests.support.traffic import STOCK, all_complete, load

pytestmark = pytest.mark.slow
STOP_WAITING = ("ALTER SYSTEM RESET synchronous_standby_names", "SELECT pg_reload_conf()")
CUT_OFF = ("ALTER SYSTEM SET primary_conninfo = ''", "SELECT pg_reload_conf()")


async def test_a_fail_over_to_a_replica_that_lags(infra, tmp_path):
    async with (
        StandIn() as providers,
        Postgres(tmp_path / "primary") as primary,
        deployed(Infra(primary.admin_dsn, infra.bootstrap), tmp_path, providers.env) as system,
        Standby(tmp_path / "standby", primary) as standby,
    ):
        system.env |= dsns_at(system.env, primary.port, standby.port)
        services, sku = await system.run_all(), await system.stocked(STOCK)
        await as_admin(primary, *STOP_WAITING)
        async with load(system, sku) as accepted:
            await asyncio.sleep(1)
            await as_admin(standby, *CUT_OFF)
            await asyncio.sleep(3)
        await at_rest(system)
        before, ledger = await contents(system, inventory="stock"), copy.deepcopy(providers.ledger)

        await primary.kill()
        await standby.promote()
        assert await asyncio.wait_for(services.wait(), 60) == 2
        assert "run `saga recover" in services.output()
        assert await contents(system, inventory="stock") != before
        await recovered(system, *SERVICES)
        await services.start()
        await all_complete(system, sku, accepted)
        assert (await contents(system, inventory="stock"), providers.ledger) == (before, ledger)


async def test_while_kafka_is_away_it_only_accepts_new_sagas(infra, tmp_path):
    async with (
        Kafka(tmp_path / "kafka") as kafka,
        deployed(Infra(infra.admin_dsn, kafka.bootstrap), tmp_path) as system,
    ):
        services, sku = await system.run_all(), await system.stocked(STOCK)
        backups = await backed_up(infra, system, tmp_path, ["order"])
        lost = (await system.client.place(body(sku), 30))["order_id"]
        await at_rest(system)
        await kafka.stop()
        await backups["order"].restore()

        new = (await system.client.place(body(sku)))["order_id"]
        assert (await system.client.request("order", "POST", f"/orders/{new}/cancel")).status == 503
        assert await system.status("order", new) == "PENDING"

        await kafka.start()
        assert await asyncio.wait_for(services.wait(), 90) == 2
        await recovered(system, "order")
        await services.start()
        await all_complete(system, sku, [lost, new])
        await services.stop()
