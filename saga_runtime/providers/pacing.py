"""Spaces out requests to a provider, and decides whose turn it is when too many calls wait."""

import asyncio
import math
import time
from bisect import bisect_right, insort
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from operator import attrgetter

from saga_runtime.errors import OutageError

# Well inside a call's own time limit, which must not cut off a request that is under way.
_LONGEST_WAIT_S = 30
# The rest wait in the database, which leaves room in memory for the other lanes' calls.
_MOST_WAITING = 1000
# The event loop's timers are coarser than a high rate's interval.
_SLACK_S = 0.02
# A turn is given this early, so that a busy event loop lets none of the rate go unused.
_AHEAD_S = 0.2
_TURNS_LOST_TO_A_429 = 10
_LONGEST_PAUSE_S = 0.08  # after one 429. Any longer would leave part of the limit unused.
_TRIES_AFTER_A_429 = 10


class OverloadError(OutageError):
    """The call got no turn, so this try sent nothing."""


class OrderChangedError(Exception):
    """The order changed while its call waited, so the call starts again from the new state."""


@dataclass(slots=True, eq=False)
class Ticket:
    """A call's claim to a turn."""

    # When it has used up its share of its order's time, on the monotonic clock. A call that no
    # deadline can overtake, such as a refund, is never late, and goes first.
    late_at: float = -math.inf
    has_had_turn: bool = False
    turn: asyncio.Future[None] | None = None

    def send_away(self, error: Exception) -> None:
        """Does nothing unless the call is waiting for a turn."""
        if self.turn and not self.turn.done():
            self.turn.set_exception(error)


# Set by the runtime for each call, so that an adapter need not pass it along.
current_ticket: ContextVar[Ticket] = ContextVar("current_ticket")
_late_at = attrgetter("late_at")


class Lane:
    """A call that has its turn makes all its requests ahead of those that wait.

    The call that will be late soonest goes first. Under overload, first come, first served would
    give every turn to an order that is about to time out, and none would complete. So calls that
    are late already get only the turns that are left over, the least late first.
    """

    def __init__(self, provider: str, requests_per_s: float, at_once: int) -> None:
        self._provider = provider
        self._interval_s = 1 / requests_per_s
        self._next_at = 0.0
        self._room = at_once
        self._waiting: list[Ticket] = []  # by `late_at`
        self._next_look: asyncio.Handle | None = None

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        ticket = current_ticket.get(None) or Ticket()
        await self._wait(ticket)
        ticket.has_had_turn = True
        try:
            yield
        finally:
            self._end_turn()

    async def paced[T](
        self, request: Callable[[], Awaitable[T]], is_429: Callable[[Exception], bool]
    ) -> T:
        """A request that met a 429 did nothing, so it keeps its call's turn and is sent again."""
        tries_left = _TRIES_AFTER_A_429
        while True:
            await self.pace()
            try:
                return await request()
            except Exception as error:
                if not (is_429(error) and (tries_left := tries_left - 1)):
                    raise
                self.slow_down()

    async def pace(self) -> None:
        """Awaited before each request."""
        send_at = max(self._next_at, time.monotonic())
        self._next_at = send_at + self._interval_s
        if (wait_s := send_at - time.monotonic()) > _SLACK_S:
            await asyncio.sleep(wait_s)

    def slow_down(self) -> None:
        """The provider said 429: other clients share its limit."""
        lost_s = min(self._interval_s * _TURNS_LOST_TO_A_429, _LONGEST_PAUSE_S)
        self._next_at = max(self._next_at, time.monotonic() + lost_s)

    async def _wait(self, ticket: Ticket) -> None:
        loop = asyncio.get_running_loop()
        ticket.turn = turn = loop.create_future()
        insort(self._waiting, ticket, key=_late_at)
        if len(self._waiting) > _MOST_WAITING:
            self._turn_away(self._waiting.pop(self._last_in_line()))
        self._look_soon()
        alarm = loop.call_later(_LONGEST_WAIT_S, self._turn_away, ticket)
        try:
            await turn
        except BaseException:
            if ticket in self._waiting:
                self._waiting.remove(ticket)
            if turn.done() and not turn.cancelled() and not turn.exception():
                self._end_turn()  # it was cancelled just as its turn came
            raise
        finally:
            alarm.cancel()

    def _turn_away(self, ticket: Ticket) -> None:
        ticket.send_away(OverloadError(f"more calls are waiting than {self._provider} takes"))

    def _end_turn(self) -> None:
        self._room += 1
        self._look_soon()

    def _look_soon(self, in_s: float = 0) -> None:
        if self._waiting and not self._next_look:
            self._next_look = asyncio.get_running_loop().call_later(in_s, self._give_turn)

    def _give_turn(self) -> None:
        """To one call at a time, so that it has taken its place in the rate before the next."""
        self._next_look = None
        if not (self._waiting and self._room):
            return
        if (wait_s := self._next_at - _AHEAD_S - time.monotonic()) > _SLACK_S:
            self._look_soon(wait_s)
            return
        turn = self._waiting.pop(self._first_in_line()).turn
        if turn and not turn.done():
            self._room -= 1
            turn.set_result(None)
        self._look_soon()

    def _first_in_line(self) -> int:
        if self._waiting[0].late_at == -math.inf:
            return 0
        on_time = bisect_right(self._waiting, time.monotonic(), key=_late_at)
        return min(on_time, len(self._waiting) - 1)

    def _last_in_line(self) -> int:
        oldest = bisect_right(self._waiting, -math.inf, key=_late_at)
        is_late = oldest < len(self._waiting) and self._waiting[oldest].late_at <= time.monotonic()
        return oldest if is_late else -1
