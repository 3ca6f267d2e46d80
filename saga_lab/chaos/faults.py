"""The faults, and a seeded plan of them."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from saga_lab.chaos.restores import Restore, restores
from saga_lab.stack import LocalStack, Process
from saga_runtime.postgres.patches import CALL_LEASE_S

STORM_SHARE = 0.3  # of the providers' requests that fail during a storm
SLOW_ANSWER_S = CALL_LEASE_S + 2
PROVIDER_TIMEOUT_S = SLOW_ANSWER_S + 1


class Providers(Protocol):
    """What stands in for providers, as far as faults are concerned."""

    @property
    def callers(self) -> Sequence[str]:
        """The services to freeze while it answers slowly."""

    @property
    def failed_requests(self) -> int: ...

    def begin_storm(self) -> None: ...

    def end_storm(self, rng: random.Random) -> None: ...

    def set_slow(self, is_slow: bool) -> None: ...


@dataclass(frozen=True)
class Fault:
    kind: str
    target: object  # it suffers one fault at a time
    inflict: Callable[[], Awaitable[None]]  # returns once the cause is gone


def plan_faults(
    stack: LocalStack, providers: Sequence[Providers], count: int, seed: int
) -> list[Fault]:
    replicas = [process for process in stack.fleet.processes if process.ports]
    relays: Sequence[Process] = [process for process in stack.fleet.processes if not process.ports]
    relay, relays = ("Connect", [stack.connect]) if stack.connect else ("relay", relays)
    rng = random.Random(seed)
    # (kind, weight, targets, what to do to one, for up to how many seconds)
    kinds: list[tuple[str, int, Sequence[object], Callable[..., Awaitable[None]], float]] = [
        ("service killed", 6, replicas, _kill, 2),
        ("service frozen", 4, replicas, _freeze, 9),  # on both sides of the session timeout
        (f"{relay} killed", 2, relays, _kill, 2),
        (f"{relay} frozen", 2, relays, _freeze, 8),
        ("Kafka killed", 1, [stack.kafka], _kill, 2),
        ("Postgres killed", 1, [stack.postgres], _kill, 2),
    ]
    if not stack.connect:  # a slot does not outlive its database
        kinds.append(("database restored", 1, restores(stack, providers), Restore.inflict, 8))
    for each in providers:
        callers = [replica for service in each.callers for replica in stack.fleet.running(service)]
        slow = f"slow answers, {' or '.join(each.callers)} frozen"
        kinds.append(("provider time-outs and 500s", 3, [each], partial(_storm, rng=rng), 3))
        kinds.append((slow, 2, callers, _Slowness(each).freeze_meanwhile, 4))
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
        async with AsyncExitStack() as held:
            for victim in getattr(fault.target, "involved", [fault.target]):
                await held.enter_async_context(self._locks[victim])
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


async def _storm(providers: Providers, stormy_s: float, rng: random.Random) -> None:
    providers.begin_storm()
    await asyncio.sleep(stormy_s)
    providers.end_storm(rng)


class _Slowness:
    """The providers answer more slowly than a call's lease lasts."""

    def __init__(self, providers: Providers) -> None:
        self._providers = providers
        self._under_way = 0

    async def freeze_meanwhile(self, replica: Process, past_lease_s: float) -> None:
        """The other replica takes its calls over, and it wakes while those are unanswered."""
        self._under_way += 1
        self._providers.set_slow(True)
        await asyncio.sleep(past_lease_s / 4)
        await _freeze(replica, CALL_LEASE_S + 1 + past_lease_s)
        self._under_way -= 1
        self._providers.set_slow(self._under_way > 0)
