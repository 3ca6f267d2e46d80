"""The load and the faults keep pace with each other, and then all must settle."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn

from saga_lab.chaos.clients import PROBE, Balancer
from saga_lab.chaos.faults import Fault, Victims
from saga_lab.chaos.hooks import ChaosHooks
from saga_lab.chaos.provider import PlayedProvider
from saga_lab.stack import LocalStack
from saga_ops.client import escape
from saga_runtime.errors import OutageError
from saga_runtime.postgres.database import Database

STUCK_AFTER_S = 120  # with no progress of any kind
_CLIENTS = 200
_TICK_S = 0.25
_ENDED = "SELECT count(*) FROM {table} WHERE saga <> 'RUNNING'"
_ESCALATED = (
    "SELECT order_id, escalation FROM saga_state WHERE escalation IS NOT NULL AND call IS NULL"
)
_BUSY = """
    SELECT EXISTS (SELECT FROM outbox)
        OR EXISTS (SELECT FROM saga_state WHERE deadline_at IS NOT NULL)
        OR EXISTS (SELECT FROM saga_state WHERE call_due_at IS NOT NULL)
"""


@dataclass
class Options:
    sagas: int
    faults: int
    seed: int
    at_once: int
    cdc: bool = False
    driver: str | None = None


@dataclass
class Tally:
    started: int = 0
    ended: int = 0
    faults_begun: int = 0
    # From the end of each fault to the end of a saga started just then, by kind.
    recoveries_s: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    provider_faults: int = 0

    @property
    def faults_over(self) -> int:
        return sum(map(len, self.recoveries_s.values()))


class Pacer:
    def __init__(
        self, options: Options, tally: Tally, stack: LocalStack, loads: Sequence[ChaosHooks]
    ) -> None:
        self._options, self._tally, self._stack, self._loads = options, tally, stack, loads
        self.is_done = False
        self._victims = Victims()
        self._databases = {service: Database(stack.env, service) for service in stack.app.services}

    async def work(self, faults: list[Fault]) -> None:
        numbers, coming = iter(range(self._options.sagas)), enumerate(faults)
        await asyncio.gather(
            *(self._send(numbers) for _ in range(_CLIENTS)),
            *(self._inflict(coming) for _ in range(self._options.at_once)),
        )
        while any([await self._ask(service, _BUSY, True) for service in self._databases]):
            await asyncio.sleep(_TICK_S)
        self.is_done = True

    async def watch(self) -> None:
        """Returns if nothing moves any more, and raises if a process dies by itself."""
        tally, stack = self._tally, self._stack
        last, last_at = (0, 0, 0), time.monotonic()
        while time.monotonic() < last_at + STUCK_AFTER_S:
            self._victims.check([*stack.servers, *stack.fleet.processes])
            tally.ended = max(tally.ended, await self._count_ended())
            if (progress := (tally.started, tally.ended, tally.faults_over)) != last:
                last, last_at = progress, time.monotonic()
            await asyncio.sleep(1)

    async def operate(self, played: PlayedProvider, balancer: Balancer) -> NoReturn:
        """As an operator would, retries each played refusal that was escalated.

        The service would do so itself, but only after a minute.
        """
        body = {"operator": "saga chaos"}
        while True:
            await asyncio.sleep(1)
            for service in played.callers:
                with suppress(OutageError):
                    for saga_id, cause in await self._databases[service].fetch(_ESCALATED):
                        if played.has_refused(saga_id, cause):
                            path = f"/escalations/{escape(saga_id)}/retry"
                            replica = random.choice(balancer.replicas[service])
                            await replica.request(
                                service, "POST", path, body, admin=True, timeout_s=2
                            )

    def close(self) -> None:
        for database in self._databases.values():
            database.close()

    async def _send(self, numbers: Iterator[int]) -> None:
        options, tally = self._options, self._tally
        for number in numbers:
            # Each fault lets in its share of the sagas, so that the last one meets traffic too.
            while number * (options.faults + 1) >= options.sagas * (tally.faults_begun + 1):
                await asyncio.sleep(_TICK_S)
            await self._loads[number % len(self._loads)].run_one(number)
            tally.started += 1

    async def _inflict(self, coming: Iterator[tuple[int, Fault]]) -> None:
        options, tally = self._options, self._tally
        for number, fault in coming:
            while tally.started * (options.faults + 1) < options.sagas * number:
                await asyncio.sleep(_TICK_S)
            tally.faults_begun += 1
            await asyncio.sleep(_TICK_S)  # for its share of the sagas to be under way
            await self._victims.suffer(fault)
            healed_at = time.monotonic()
            await self._loads[number % len(self._loads)].see_one_through(f"{PROBE}{number}")
            tally.recoveries_s[fault.kind].append(time.monotonic() - healed_at)

    async def _count_ended(self) -> int:
        owners = (self._stack.app.member(load.plan, load.plan.owner) for load in self._loads)
        return sum([await self._ask(o.service, _ENDED.format(table=o.table), 0) for o in owners])

    async def _ask(self, service: str, sql: str, otherwise: int) -> int:
        try:
            return int(await self._databases[service].fetch_value(sql))
        except OutageError:
            return otherwise
