"""One run: the load and the faults keep pace with each other, and then all must settle."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from saga_cli.standin import StandIn
from saga_lab.chaos.books import check_books
from saga_lab.chaos.faults import PROVIDER_TIMEOUT_S, Fault, Victims, plan_faults
from saga_lab.chaos.shoppers import PLENTY, SCARCE, Shoppers
from saga_lab.stack import LocalStack
from saga_ops.audit.report import Report
from saga_ops.client import Client
from saga_runtime.engine.tasks import together
from saga_runtime.errors import OutageError
from saga_runtime.postgres.database import Database
from saga_runtime.settings import SERVICES

_SHOPPERS = 200
_STUCK_AFTER_S = 120  # with no progress of any kind
_TICK_S = 0.25
_ENDED = "SELECT count(*) FROM orders WHERE saga <> 'RUNNING'"
_BUSY = """
    SELECT EXISTS (SELECT FROM outbox)
        OR EXISTS (SELECT FROM saga_state WHERE deadline_at IS NOT NULL)
"""


@dataclass
class Plan:
    orders: int
    faults: int
    seed: int
    at_once: int


@dataclass
class Tally:
    placed: int = 0
    ended: int = 0
    faults_begun: int = 0
    # From the end of each fault to the end of a saga placed just then, by kind.
    recoveries_s: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    provider_faults: int = 0

    @property
    def faults_over(self) -> int:
        return sum(map(len, self.recoveries_s.values()))


async def run_chaos(directory: Path, plan: Plan, tally: Tally) -> Report:
    async with AsyncExitStack() as scope:
        providers = StandIn(seed=plan.seed, timeout_s=PROVIDER_TIMEOUT_S)
        await scope.enter_async_context(providers)
        settings = providers.env | {"SAGA_PARTITIONS": "4"}  # so that both replicas consume
        stack = await scope.enter_async_context(LocalStack(directory, settings))
        for _ in range(2):
            await stack.fleet.relay(*SERVICES)
            await asyncio.gather(*(stack.fleet.run(service, relay=False) for service in SERVICES))
        client = await scope.enter_async_context(Client(stack.env))
        replicas = [Client(replica.env, retry_s=0) for replica in stack.fleet.running("order")]
        shoppers = Shoppers([await scope.enter_async_context(r) for r in replicas], plan.seed)
        stock = dict.fromkeys(PLENTY, 10**9) | {SCARCE: plan.orders // 100}
        await client.set_levels(stock)

        run = _Run(plan, tally, stack, shoppers)
        scope.callback(run.close)
        faults = plan_faults(stack, providers, plan.faults, plan.seed)
        await together(run.work(faults), run.watch(), _answer_challenges(providers))
        tally.provider_faults = providers.faults.injected.total()
        supplied = sum(stock.values())
        report = await check_books(stack.env, client, shoppers, providers, supplied)
        if not run.is_done:
            report.record("the run", iter([("stuck", f"nothing moved for {_STUCK_AFTER_S} s")]))
        return report


async def _answer_challenges(providers: StandIn) -> NoReturn:
    """The customers pass 3-D Secure."""
    while True:
        await asyncio.sleep(1)
        for client_secret in providers.stripe.challenges():
            providers.stripe.authenticate(client_secret)


class _Run:
    def __init__(self, plan: Plan, tally: Tally, stack: LocalStack, shoppers: Shoppers) -> None:
        self._plan, self._tally, self._stack, self._shoppers = plan, tally, stack, shoppers
        self.is_done = False
        self._victims = Victims()
        self._databases = {service: Database(stack.env, service) for service in SERVICES}

    async def work(self, faults: list[Fault]) -> None:
        numbers, coming = iter(range(self._plan.orders)), enumerate(faults)
        await asyncio.gather(
            *(self._shop(numbers) for _ in range(_SHOPPERS)),
            *(self._inflict(coming) for _ in range(self._plan.at_once)),
        )
        while any([await self._ask(service, _BUSY, True) for service in SERVICES]):
            await asyncio.sleep(_TICK_S)
        self.is_done = True

    async def watch(self) -> None:
        """Returns if nothing moves any more, and raises if a process dies by itself."""
        tally, stack = self._tally, self._stack
        last, last_at = (0, 0, 0), time.monotonic()
        while time.monotonic() < last_at + _STUCK_AFTER_S:
            self._victims.check([stack.postgres, stack.kafka, *stack.fleet.processes])
            tally.ended = await self._ask("order", _ENDED, tally.ended)
            if (progress := (tally.placed, tally.ended, tally.faults_over)) != last:
                last, last_at = progress, time.monotonic()
            await asyncio.sleep(1)

    def close(self) -> None:
        for database in self._databases.values():
            database.close()

    async def _shop(self, numbers: Iterator[int]) -> None:
        plan, tally = self._plan, self._tally
        for number in numbers:
            # Each fault lets in its share of the orders, so that the last one meets traffic too.
            while number * (plan.faults + 1) >= plan.orders * (tally.faults_begun + 1):
                await asyncio.sleep(_TICK_S)
            await self._shoppers.shop(number)
            tally.placed += 1

    async def _inflict(self, coming: Iterator[tuple[int, Fault]]) -> None:
        plan, tally = self._plan, self._tally
        for number, fault in coming:
            while tally.placed * (plan.faults + 1) < plan.orders * number:
                await asyncio.sleep(_TICK_S)
            tally.faults_begun += 1
            await asyncio.sleep(_TICK_S)  # for its share of the orders to be under way
            await self._victims.suffer(fault)
            healed_at = time.monotonic()
            await self._shoppers.see_one_through(f"probe-{number}")
            tally.recoveries_s[fault.kind].append(time.monotonic() - healed_at)

    async def _ask(self, service: str, sql: str, otherwise: int) -> int:
        try:
            return int(await self._databases[service].fetch_value(sql))
        except OutageError:
            return otherwise
