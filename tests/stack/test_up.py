import asyncio
import os
import shutil
import signal
import stat
import subprocess
import sys

import pytest

from checkout import SERVICES
from saga_lab.stack import ProcessError, free_port
from saga_runtime.settings import default_ports, read_env_file
from tests.support.images import ROOT
from tests.support.up import Up


def living():
    """Each live process, as pid: (parent's pid, command line)."""
    columns = ["-o", "pid=", "-o", "ppid=", "-o", "stat=", "-o", "args="]
    listing = subprocess.check_output(["ps", "-Aww", *columns], errors="replace")
    rows = [line.split(maxsplit=3) for line in listing.splitlines()]
    return {int(pid): (int(up), args) for pid, up, state, args in rows if state[0] != "Z"}


def descendants(ancestor):
    processes, found, parents = living(), {}, {ancestor}
    while parents:
        children = {pid: args for pid, (up, args) in processes.items() if up in parents}
        found |= children
        parents = set(children)
    return found


async def wait_until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.05)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shared, so each test also shows that the stack starts after the last one's ending."""
    return tmp_path_factory.mktemp("up")


async def test_up_keeps_its_settings_private_and_stops_everything(folder):
    ports = {f"SAGA_{service.upper()}_PORT": str(free_port()) for service in SERVICES}
    stray = {"SAGA_ORDER_DSN": "stray", "SAGA_KAFKA_BOOTSTRAP": "stray"}
    async with Up(folder, SAGA_TIMEOUT_S="77", **ports, **stray) as up:
        family = descendants(up.pid)
        assert "sandbox" in up.output()
        with pytest.raises(ProcessError, match="already running"):
            await Up(folder).start()
    assert up.returncode == 0
    for program in ("postgres", "kafka.Kafka", "saga_cli run"):
        assert any(program in command for command in family.values())
    assert not family.keys() & living().keys()

    saved = read_env_file(up.env_file)
    assert saved.items() >= ports.items()
    assert "SAGA_TIMEOUT_S" not in saved
    assert "stray" not in saved.values()
    assert stat.S_IMODE(up.env_file.stat().st_mode) == 0o600
    assert stat.S_IMODE(up.env_file.parent.stat().st_mode) == 0o700
    async with Up(folder, "--infra-only"):
        assert read_env_file(up.env_file) == saved


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a child with its parent")
async def test_sigkill_leaves_nothing_behind(folder):
    async with Up(folder) as up:
        family = descendants(up.pid)
        await up.kill()
    assert len(family) > 3
    await wait_until(lambda: not family.keys() & living().keys())


async def test_the_death_of_a_child_is_reported_and_stops_the_rest(folder):
    async with Up(folder, "--infra-only") as up:
        family = descendants(up.pid)
        [broker] = [pid for pid, command in family.items() if "kafka.Kafka" in command]
        os.kill(broker, signal.SIGKILL)
        assert await asyncio.wait_for(up.wait(), 60) == 2
    assert "error: Kafka was killed by signal 9" in up.output()
    assert not family.keys() & living().keys()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP], ids=["SIGINT", "SIGHUP"])
async def test_a_signal_during_start_up_stops_everything(tmp_path, number):
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    async with Up(tmp_path, ready_at="Starting") as up:
        signal.signal(signal.SIGHUP, inherited)
        await wait_until(lambda: "initdb" in str(descendants(up.pid)))
        family = descendants(up.pid)
        os.kill(up.pid, number)
        assert await asyncio.wait_for(up.wait(), 60) == 0
    assert "ready" not in up.output().splitlines()
    await wait_until(lambda: not family.keys() & living().keys())


@pytest.mark.slow
async def test_a_users_app_starts_as_printed_and_keeps_its_data_apart(tmp_path):
    shutil.copytree(ROOT / "examples/travel", tmp_path / "travel")

    def ports_for(app):
        return {
            f"SAGA_{name.upper()}_PORT": str(free_port())
            for name in default_ports({"SAGA_APP": app})
        }

    async with Up(tmp_path, cwd=tmp_path, SAGA_APP="travel", **ports_for("examples.travel")) as up:
        printed = up.output().partition("another terminal:\n")[2].partition("  saga trace")[0]
        answer = subprocess.run(["sh", "-c", printed], capture_output=True, text=True).stdout
        assert '"saga":"COMPLETED"' in answer, up.output()
    travel = read_env_file(up.env_file)
    assert travel.keys() >= {"SAGA_APP", "SAGA_HOTELS_DSN", "SAGA_HOTELS_PORT"}
    async with Up(tmp_path, cwd=tmp_path, SAGA_APP="checkout", **ports_for("checkout")):
        checkout = read_env_file(up.env_file)
    assert "SAGA_HOTELS_DSN" not in checkout
    assert checkout["SAGA_TOPIC"] != travel["SAGA_TOPIC"]
    async with Up(
        tmp_path, cwd=tmp_path, SAGA_APP="examples.loyalty", **ports_for("examples.loyalty")
    ):
        assert read_env_file(up.env_file)["SAGA_ORDER_DSN"] == checkout["SAGA_ORDER_DSN"]
    async with Up(tmp_path, "--infra-only", cwd=tmp_path, SAGA_APP="travel"):
        assert read_env_file(up.env_file) == travel
