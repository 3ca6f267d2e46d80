"""One run: each contender in turn is started, warmed up, measured and audited."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import asyncpg

from benchmarks.books import BenchmarkError, Books, audit
from benchmarks.contenders import CONTENDERS
from benchmarks.contenders.base import Contender
from benchmarks.load import Load
from benchmarks.results import Result
from benchmarks.sweep import Point, first_clients, is_enough, next_clients, peak
from benchmarks.tables import show_point
from benchmarks.workloads import WORKLOADS, Workload, small_carts, stock
from saga_lab.stack import Kafka, Postgres, ProcessError
from saga_runtime.postgres.database import Connection

WARM_UP_CLIENTS = 64
WARM_UP_S = 2
# The time after which a sweep settles for what it has, in windows.
PATIENCE_WINDOWS = 3
LONG_PATIENCE_WINDOWS = 5  # for one that starts far from its peak, or has slow providers


@dataclass(frozen=True)
class Plan:
    contenders: Sequence[str]
    workloads: Sequence[str]
    clients: Sequence[int]
    window_s: float
    broker_warm_up_s: float


async def run_once(plan: Plan, directory: Path) -> AsyncGenerator[Result]:
    run = datetime.now(UTC).isoformat(timespec="seconds")
    kafka = Kafka(directory / "kafka")
    kafka.stop_timeout_s = 0
    try:
        for name in plan.contenders:
            result, began = Result(run, name, is_swept=not plan.clients), time.monotonic()
            try:
                result.points = await _turn(plan, name, directory / name, kafka)
            except (BenchmarkError, ProcessError, ConnectionError) as error:
                result.failure = str(error)
            result.took_s = time.monotonic() - began
            yield result
    finally:
        await kafka.stop()


async def _turn(plan: Plan, name: str, directory: Path, kafka: Kafka) -> dict[str, list[Point]]:
    kind = CONTENDERS[name]
    workloads = {workload: WORKLOADS[workload] for workload in plan.workloads}
    warm_up_s = plan.broker_warm_up_s if kind.needs_connect else WARM_UP_S  # another new JVM
    if kind.needs_kafka and not kafka.is_running:
        warm_up_s = plan.broker_warm_up_s
        await kafka.start()
    async with AsyncExitStack() as running:
        postgres = await running.enter_async_context(
            Postgres(directory / "postgres", kind.postgres_settings)
        )
        admin = await asyncpg.connect(postgres.admin_dsn)
        running.callback(admin.terminate)
        contender = kind(directory, postgres, kafka, running)
        await contender.start(stock(), provider_latency_ms=0)
        turn = _Turn(plan, name, contender, admin)
        try:
            await turn.warm_up(warm_up_s)
            points = {key: await turn.measure(key, workload) for key, workload in workloads.items()}
        except BenchmarkError as error:
            own = [p for p in contender.components.values() if p not in (postgres, kafka)]
            logs = [str(process.failure("said this")) for process in own]
            raise BenchmarkError("\n".join([str(error), *logs])) from None
        audit(turn.seen, await contender.books())
    return points


class _Turn:
    def __init__(self, plan: Plan, name: str, contender: Contender, admin: Connection) -> None:
        self._admin = admin
        self.seen = Books()
        self._plan, self._name, self._contender = plan, name, contender
        self._latency_ms = 0
        self._carts_peak: Point | None = None

    async def warm_up(self, seconds: float) -> None:
        async with self._load(Workload("", small_carts)) as load:
            self._warm = await load.measure(WARM_UP_CLIENTS, seconds, WARM_UP_CLIENTS, {})

    async def measure(self, name: str, workload: Workload) -> list[Point]:
        if workload.provider_latency_ms != self._latency_ms:
            self._latency_ms = workload.provider_latency_ms
            await self._contender.set_provider_latency(self._latency_ms)
        processes = {part: process.pid for part, process in self._contender.components.items()}
        known = self._carts_peak or self._warm
        points: list[Point] = []
        async with self._load(workload) as load:

            async def take(clients: int) -> None:
                likely_per_s = (points[-1] if points else known).per_s
                points.append(
                    await load.measure(
                        clients, self._plan.window_s, likely_per_s, processes, self._admin
                    )
                )
                show_point(self._name, name, points[-1])

            if fixed := [workload.clients] if workload.clients else self._plan.clients:
                for count in fixed:
                    await take(count)
                return points
            is_quick = self._carts_peak and not workload.provider_latency_ms
            windows = PATIENCE_WINDOWS if is_quick else LONG_PATIENCE_WINDOWS
            began_at, patience_s = time.monotonic(), windows * self._plan.window_s
            await take(self._first_clients(workload))
            while clients := next_clients(points):
                if is_enough(points, (time.monotonic() - began_at) / patience_s):
                    break
                await take(clients)
        if name == "carts":
            self._carts_peak = peak(points)
        return points

    def _first_clients(self, workload: Workload) -> int:
        if self._carts_peak or workload.provider_latency_ms:
            return first_clients(self._carts_peak or self._warm, workload)
        return next_clients([self._warm]) or WARM_UP_CLIENTS

    def _load(self, workload: Workload) -> Load:
        return Load(self._contender.port, self._contender.request, workload.carts(), self.seen)
