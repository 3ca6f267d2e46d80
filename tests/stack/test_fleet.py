import asyncio

import pytest

from saga_lab.stack import Fleet, LocalStack, ProcessError


@pytest.fixture(scope="module")
async def env(tmp_path_factory):
    async with LocalStack(tmp_path_factory.mktemp("fleet")) as stack:
        yield stack.env


async def test_replicas_get_ports_of_their_own_and_can_be_restarted(env, tmp_path):
    async with Fleet(env, tmp_path) as fleet:
        first, second = await asyncio.gather(fleet.run("shipping"), fleet.run("shipping"))
        assert first.ports["shipping"] == int(env["SAGA_SHIPPING_PORT"]) != second.ports["shipping"]
        await first.stop()
        assert fleet.running("shipping") == [second]
        await first.start()
        assert fleet.running("shipping") == [first, second]
    assert first.returncode == second.returncode == 0


async def test_a_child_sees_no_setting_but_those_given(env, tmp_path, monkeypatch):
    monkeypatch.setenv("SAGA_LOG_LEVEL", "stray")
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".saga").mkdir()
    (tmp_path / ".saga/env").write_text("SAGA_SANDBOX_LATENCY_MS=stray\n")
    (tmp_path / "events.py").write_text("raise SystemExit('the wrong events')\n")
    async with Fleet(env, tmp_path) as fleet:
        assert (await fleet.run("payment")).is_running
        with pytest.raises(ProcessError, match="SAGA_SANDBOX_LATENCY_MS"):
            await fleet.run("payment", env={"SAGA_SANDBOX_LATENCY_MS": "given"})
