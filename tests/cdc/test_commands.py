import json

import pytest

from tests.support.system import saga
from tests.support.up import Up

pytestmark = pytest.mark.slow


async def test_up_takes_cdc_for_any_app_and_drops_it_again(tmp_path):
    async def slots_after_scenario(*options):
        async with Up(tmp_path, "--app", "examples.payout", *options) as up:
            env = {"SAGA_ENV_FILE": str(up.env_file)}
            scenario = await saga("scenario", env=env)
            assert scenario.code == 0, scenario.out + scenario.err
            status = await saga("status", "--json", env=env)
            assert status.code == 0, status.out
        return [service["cdc"] for service in json.loads(status.out)["services"].values()]

    assert all(slot["is_connected"] for slot in await slots_after_scenario("--cdc"))
    async with Up(tmp_path, "--app", "examples.payout", "--cdc", "--infra-only") as up:
        assert "--no-relay" in up.output()
    assert not any(await slots_after_scenario())


async def test_chaos_kills_connect_too():
    chaos = await saga("chaos", "--cdc", "--orders=300", "--faults=8", env={}, timeout_s=400)
    assert chaos.code == 0, chaos.out + chaos.err
    assert "Connect killed" in chaos.out
