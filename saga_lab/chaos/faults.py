"""The faults, and a seeded plan of them."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from saga_cli.standin import StandIn
from saga_lab.stack import LocalStack, Process
from saga_runtime.postgres.store import CALL_LEASE_S

_STORM_SHARE = 0.3  # of the providers' requests that fail during a storm
_STORMS_THAT_EXPIRE_KEYS = 0.25
_SLOW_ANSWER_S = CALL_LEASE_S + 2
PROVIDER_TIMEOUT_S = _SLOW_ANSWER_S + 1


@dataclass(frozen=True)
class Fault:
    kind: str
    target: object  # it suffers one fault at a time
    inflict: Callable[[], Awaitable[None]]  # returns once the cause is gone


def plan_faults(stack: LocalStack, providers: StandIn, count: int, seed: int) -> list[Fault]:
    replicas = [process for process in stack.fleet.processes if process.ports]
    relays = [process for process in stack.fleet.processes if not process.ports]
    payments = stack.fleet.running("payment")
    rng = random.Random(seed)
    storm, slow_down = partial(_storm, rng=rng), _Slowness(providers).freeze_meanwhile
    # (kind, weight, targets, what to do to one, for up to how many seconds)
    kinds: Sequence[tuple[str, int, Sequence[object], Callable[..., Awaitable[None]], float]] = (
        ("service killed", 6, replicas, _kill, 2),
        ("service frozen", 4, replicas, _freeze, 9),  # on both sides of the session timeout
        ("relay killed", 2, relays, _kill, 2),
        ("relay frozen", 2, relays, _freeze, 8),
        ("Kafka killed", 1, [stack.kafka], _kill, 2),
        ("Postgres killed", 1, [stack.postgres], _kill, 2),
        ("provider time-outs and 500s", 3, [providers], storm, 3),
        ("slow answers, payment frozen", 2, payments, slow_down, 4),
    )
    # Each kind comes once before any comes twice, so that a short run has them all.
    chosen = [*rng.sample(kinds, len(kinds)), *rng.choices(kinds, [k[1] for k in kinds], k=count)]
    return [
        Fault(kind, target := rng.choice(targets), partial(inflict, target, rng.uniform(0, most_s)))
        for kind, _, targets, inflict, most_s in chosen[:count]
    ]


class Victims:
    """Knows which processes are down on purpose, so that any other death is noticed."""

    def __init__(self) -> None:
        self._locks: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def suffer(self, fault: Fault) -> None:
        async with self._locks[fault.target]:
            await fault.inflict()

    def check(self, processes: Sequence[Process]) -> None:
        for process in processes:
            if not process.is_running and not self._locks[process].locked():
                raise process.failure()


async def _kill(process: Process, down_s: float) -> None:
    await process.kill()
    await asyncio.sleep(down_s)
    await process.start()


async def _freeze(process: Process, frozen_s: float) -> None:
    process.pause()
    try:
        await asyncio.sleep(frozen_s)
    finally:
        process.resume()


async def _storm(providers: StandIn, stormy_s: float, rng: random.Random) -> None:
    providers.faults.rate = _STORM_SHARE
    await asyncio.sleep(stormy_s)
    providers.faults.rate = 0
    if rng.random() < _STORMS_THAT_EXPIRE_KEYS:
        providers.expire_keys()


class _Slowness:
    """Stripe confirms, and both providers do their last step, more slowly than a call's lease."""

    def __init__(self, providers: StandIn) -> None:
        self._answer_after_s = providers.faults.answer_after_s
        self._under_way = 0

    async def freeze_meanwhile(self, replica: Process, past_lease_s: float) -> None:
        """The other replica takes its calls over, and it wakes while those are unanswered."""
        self._under_way += 1
        self._answer_after_s |= dict.fromkeys(["confirm", "capture", "buy"], _SLOW_ANSWER_S)
        await asyncio.sleep(past_lease_s / 4)
        await _freeze(replica, CALL_LEASE_S + 1 + past_lease_s)
        self._under_way -= 1
        if not self._under_way:
            self._answer_after_s.clear()
