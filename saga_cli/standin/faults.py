"""Which request meets which fault: by script, or at a seeded rate."""

import asyncio
import random
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from enum import Enum, auto


class Fault(Enum):
    """Before and after are of the moment when the provider acts."""

    TIMEOUT_BEFORE = auto()
    TIMEOUT_AFTER = auto()
    SLOW = auto()  # acts after the time-out; until then the same request gets a conflict
    DELAYED = auto()  # arrives after the time-out, so other requests overtake it
    ERROR_BEFORE = auto()  # a 500, which Stripe replays under that key
    ERROR_AFTER = auto()
    ROLLED_FORWARD = auto()  # ERROR_BEFORE, but Stripe acts after all, once the stall is over
    DROP_BEFORE = auto()
    DROP_AFTER = auto()
    RATE_LIMITED = auto()


@dataclass
class Cue:
    """One request's fault. A scripted one that stalls does so until `release` is called."""

    fault: Fault
    order_id: str | None = None
    stall_s: float | None = None
    reached: asyncio.Event = field(default_factory=asyncio.Event)
    finished: asyncio.Event = field(default_factory=asyncio.Event)
    _released: asyncio.Event = field(default_factory=asyncio.Event)

    def release(self) -> None:
        self._released.set()

    async def stall(self) -> None:
        self.reached.set()
        if self.stall_s is not None:
            asyncio.get_running_loop().call_later(self.stall_s, self.release)
        await self._released.wait()


class Faults:
    def __init__(self, rate: float, seed: int, stall_s: float) -> None:
        self.rate = rate  # the share of requests that meet a random fault; it may be changed
        self.limit_per_s: int | None = None  # for each operation, past which it answers 429
        # By operation: the provider acts at once, and its answer takes so long.
        self.answer_after_s: dict[str, float] = {}
        self.injected = Counter[Fault]()
        self._random = random.Random(seed)
        self._stall_s = stall_s
        self._script = defaultdict[str, list[Cue]](list)
        self._recent = defaultdict[str, deque[float]](deque)

    def script(self, operation: str, fault: Fault, order_id: str | None = None) -> Cue:
        """For the next such request, of that order if one is named. Cues are met in order.

        Stripe's operations are create, confirm, capture, cancel, retrieve, list, refund,
        refunds and disputes. EasyPost's are book, buy, rerate and shipment.
        """
        self._script[operation].append(cue := Cue(fault, order_id))
        return cue

    def draw(self, operation: str, order_id: str | None) -> Cue | None:
        waiting = self._script[operation]
        if cue := next((cue for cue in waiting if cue.order_id in (None, order_id)), None):
            waiting.remove(cue)
        elif self._is_over_limit(operation):
            cue = Cue(Fault.RATE_LIMITED)
        elif self._random.random() < self.rate:
            cue = Cue(self._random.choice(list(Fault)), stall_s=self._stall_s)
        else:
            return None
        self.injected[cue.fault] += 1
        return cue

    def _is_over_limit(self, operation: str) -> bool:
        if self.limit_per_s is None:
            return False
        recent, now = self._recent[operation], time.monotonic()
        while recent and recent[0] < now - 1:
            recent.popleft()
        if len(recent) >= self.limit_per_s:
            return True
        recent.append(now)
        return False
