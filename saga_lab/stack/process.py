"""A child process that logs to a file, can be crashed and restarted, and never outlives us."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from saga_lab.stack.files import open_private
from saga_runtime.errors import UserError

POLL_S = 0.02
TAIL_BYTES = 8192
TAIL_LINES = 20
PR_SET_PDEATHSIG = 1

_libc = ctypes.CDLL(None)


class ProcessError(UserError):
    """A child failed. The message ends with the last lines of its log."""


class Process:
    """Start it from a thread that lasts: Linux ties the child to the thread that made it."""

    start_timeout_s = 120.0
    stop_timeout_s = 15.0
    stop_signal = signal.SIGTERM
    orphan_signal = signal.SIGKILL

    def __init__(
        self,
        name: str,
        log_path: Path,
        command: Sequence[str | Path] = (),
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """`options` are keyword arguments for `subprocess.Popen`."""
        self.name = name
        self.log_path = log_path
        self._command = command
        self._options = options or {}
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    @property
    def pid(self) -> int:
        if self._child is None:
            raise RuntimeError(f"{self.name} was never started")
        return self._child.pid

    @property
    def returncode(self) -> int | None:
        return self._child.poll() if self._child else None

    @property
    def is_running(self) -> bool:
        return self._child is not None and self.returncode is None

    async def start(self) -> None:
        """Returns once it is ready. May be called again after `stop` or `kill`."""
        if self.is_running:
            raise RuntimeError(f"{self.name} is already running")
        await self._prepare()
        self._spawn()
        try:
            async with asyncio.timeout(self.start_timeout_s):
                while not await self._is_ready():
                    if not self.is_running:
                        raise self.failure()
                    await asyncio.sleep(POLL_S)
        except BaseException as error:
            await self.stop()
            if isinstance(error, TimeoutError):
                raise self.failure(f"was not ready after {self.start_timeout_s:g} s") from None
            raise

    async def complete(self, timeout_s: float = 120) -> None:
        """Runs a command that ends by itself, and raises unless it succeeds."""
        try:
            async with self, asyncio.timeout(timeout_s):
                if await self.wait() != 0:
                    raise self.failure()
        except TimeoutError:
            raise self.failure(f"had not finished after {timeout_s:g} s") from None

    async def wait(self) -> int | None:
        while self.is_running:
            await asyncio.sleep(POLL_S)
        return self.returncode

    async def stop(self) -> None:
        """Asks it to stop, and kills it after `stop_timeout_s`."""
        if not self.is_running:
            return
        try:
            self._signal_group(self.stop_signal)
            self.resume()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.wait(), self.stop_timeout_s)
        finally:
            await self.kill()

    async def kill(self) -> None:
        self._signal_family(signal.SIGKILL)
        await self.wait()

    def pause(self) -> None:
        self._signal_family(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal_family(signal.SIGCONT)

    def output(self, last_bytes: int | None = None) -> str:
        """What it has logged since it was last started."""
        with self.log_path.open("rb") as log:
            end = log.seek(0, os.SEEK_END)
            log.seek(max(self._log_start, end - (last_bytes or end)))
            return log.read().decode(errors="replace")

    def failure(self, what: str | None = None) -> ProcessError:
        code = self.returncode or 0
        ending = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        tail = [f"  {line}" for line in self.output(TAIL_BYTES).splitlines()[-TAIL_LINES:]]
        heading = f"{self.name} {what or ending}. Its log is {self.log_path}"
        return ProcessError("\n".join([heading, *tail]))

    async def _prepare(self) -> None:
        """Runs before each start, and may set `_command` and `_options`."""

    async def _is_ready(self) -> bool:
        return True

    def _spawn(self) -> None:
        parent_pid = os.getpid()

        def end_with_parent() -> None:
            _libc.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(self.orphan_signal))
            if os.getppid() != parent_pid:
                os._exit(1)

        # Not asyncio's subprocesses: uvloop's cannot change user.
        try:
            with open_private(self.log_path, "a") as log:
                self._log_start = log.tell()
                self._child = subprocess.Popen(
                    self._command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C reaches only us, and we stop things in order
                    preexec_fn=end_with_parent if sys.platform == "linux" else None,
                    **self._options,
                )
        except OSError as error:
            raise ProcessError(f"{self.name} could not be started: {error}") from None

    def _signal_group(self, number: signal.Signals) -> None:
        if self.is_running:
            # macOS answers EPERM for a group whose last member is exiting.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def _signal_family(self, number: signal.Signals) -> None:
        self._signal_group(number)
