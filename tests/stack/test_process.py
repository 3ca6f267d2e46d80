import asyncio
import signal

import pytest

from saga_lab.stack import Process, ProcessError


class Shell(Process):
    stop_timeout_s = 0.5

    def __init__(self, folder, script):
        super().__init__("the shell", folder / "log", ["sh", "-c", script])

    async def _is_ready(self):
        return "started" in self.output()


async def test_death_during_start_up_shows_the_end_of_the_log(tmp_path):
    with pytest.raises(ProcessError, match=r"the shell exited with status 3.*\n  no disk$"):
        await Shell(tmp_path, "echo no disk >&2; exit 3").start()


async def test_a_child_that_ignores_sigterm_is_killed(tmp_path):
    async with Shell(tmp_path, "trap '' TERM; echo started; exec sleep 60") as process:
        pass
    assert process.returncode == -signal.SIGKILL


async def test_a_paused_child_stops_gracefully_and_starts_again(tmp_path):
    async with Shell(tmp_path, "echo started; exec sleep 60") as process:
        process.pause()
        await process.stop()
        assert process.returncode == -signal.SIGTERM
        await process.start()
        assert process.is_running
        assert process.output() == "started\n"


async def test_a_cancelled_start_leaves_nothing_running(tmp_path):
    process = Shell(tmp_path, "exec sleep 60")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(process.start(), 0.1)
    assert process.returncode == -signal.SIGTERM
