"""Whether each loop is making progress, and how a loop rides out an outage."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import NoReturn

import structlog

from saga_runtime.decision import doubling_s
from saga_runtime.errors import OutageError, describe

STALLED_AFTER_S = 10
_RETRY_CAP_S = 2


def backoff_s(failures: int, first_s: float = 0.1, cap_s: float = _RETRY_CAP_S) -> float:
    """Jittered, so that replicas do not all come back at once."""
    return doubling_s(first_s, failures, cap_s) * random.uniform(0.5, 1)


class Pulse:
    """One loop's sign of life.

    A loop `gates_readiness` if its stall means that requests fail. None that waits for Kafka may.
    """

    def __init__(self, service: str, loop: str, *, gates_readiness: bool = False) -> None:
        self.loop = loop
        self.gates_readiness = gates_readiness
        self.log = structlog.get_logger(service=service, loop=loop)
        self.retries = 0
        self._stalls_at = 0.0
        self._failures = 0
        self._cause: str | None = "starting"

    @property
    def stall(self) -> str | None:
        """Why the loop is not making progress, if it is not."""
        if time.monotonic() < self._stalls_at:
            return None
        return self._cause or f"no progress for {STALLED_AFTER_S} s"

    def beat(self) -> None:
        if self._failures:
            self.log.info("recovered", failures=self._failures)
        self._stalls_at = time.monotonic() + STALLED_AFTER_S
        self._failures, self._cause = 0, None

    def rest(self) -> None:
        """The loop has nothing to do, and is healthy for as long as that lasts."""
        self._stalls_at = float("inf")

    def work(self) -> None:
        """Ends a rest. This is not progress, so it only starts the clock."""
        self._stalls_at = min(self._stalls_at, time.monotonic() + STALLED_AFTER_S)

    async def back_off(self, outage: OutageError) -> None:
        if (cause := describe(outage)) != self._cause:
            self.log.warning("retrying until it recovers", cause=cause)
        self._cause = cause
        self._failures += 1
        self.retries += 1
        await asyncio.sleep(backoff_s(self._failures))

    async def keep_running(self, work: Callable[[], Awaitable[None]]) -> NoReturn:
        """Outages are retried without limit. Any other error is a bug, and ends the process."""
        while True:
            try:
                await work()
            except OutageError as outage:
                await self.back_off(outage)
