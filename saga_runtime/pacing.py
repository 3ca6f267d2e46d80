"""Spaces out requests to a provider, however many calls are started at once."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from saga_runtime.errors import OutageError

# Well inside a call's own time limit, which must not cut off a request that is under way.
_LONGEST_WAIT_S = 30
# The event loop's timers are coarser than a high rate's interval.
_SLACK_S = 0.02
_TURNS_LOST_TO_A_429 = 10


class Lane:
    """Calls wait here in order. One that has its turn makes all its requests ahead of the rest."""

    def __init__(self, provider: str, requests_per_s: float, at_once: int) -> None:
        self._provider = provider
        self._interval_s = 1 / requests_per_s
        self._next_at = 0.0
        self._front = asyncio.Lock()
        self._room = asyncio.Semaphore(at_once)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_LONGEST_WAIT_S), self._front:
                await _sleep_until(self._next_at)
                await self._room.acquire()
        except TimeoutError:
            raise OutageError(f"more calls are waiting than {self._provider} takes") from None
        try:
            yield
        finally:
            self._room.release()

    async def pace(self) -> None:
        """Awaited before each request."""
        send_at = max(self._next_at, time.monotonic())
        self._next_at = send_at + self._interval_s
        await _sleep_until(send_at)

    def slow_down(self) -> None:
        """The provider said 429: other clients share its limit."""
        lost_s = self._interval_s * _TURNS_LOST_TO_A_429
        self._next_at = max(self._next_at, time.monotonic() + lost_s)


async def _sleep_until(moment: float) -> None:
    if (wait_s := moment - time.monotonic()) > _SLACK_S:
        await asyncio.sleep(wait_s)
