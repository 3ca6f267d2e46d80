"""The figures on the first page. They are gathered behind it, so an outage never slows it."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from saga_ops.console.sagas import STATUSES
from saga_ops.diagnosis.evidence import Databases, gather_evidence
from saga_ops.diagnosis.status import Status, read_status
from saga_ops.plans import PlanView, Record, views_in
from saga_runtime.errors import OutageError
from saga_runtime.postgres.paging import newest_first
from saga_runtime.settings import Environment

FLOW_SAGAS = 1000
WINDOW_S, BUCKET_S = 300, 5
_FRESH_S = 1.5
_STALE_S = 10  # longer than a refresh plus a read during an outage
_MAX_SAMPLE = 20_000
_RECENT = f"""
    SELECT floor(extract(epoch FROM now() - created_at) / {BUCKET_S})::int AS bucket,
           count(*) AS started,
           count(*) FILTER (WHERE saga = 'COMPLETED') AS completed,
           count(*) FILTER (WHERE saga = 'RUNNING') AS running,
           percentile_disc(ARRAY[0.5, 0.99]) WITHIN GROUP (
               ORDER BY extract(epoch FROM updated_at - created_at)::float8
           ) FILTER (WHERE saga <> 'RUNNING') AS latency_s,
           extract(epoch FROM now() - min(created_at))::float8 AS span_s
    FROM (SELECT recent.* FROM unnest($1::text[]) AS wanted (name), LATERAL (
            SELECT saga, created_at, updated_at FROM {{table}}
            WHERE status = name AND created_at > now() - interval '{WINDOW_S} s'
            ORDER BY created_at DESC LIMIT {_MAX_SAMPLE}) recent
          ORDER BY created_at DESC LIMIT {_MAX_SAMPLE}) sample
    GROUP BY ROLLUP (1) ORDER BY 1 NULLS FIRST
"""


@dataclass
class Figures:
    """One plan's."""

    view: PlanView
    total: Record = None  # of the window; None without the database of the plan's own service
    buckets: list[Record] = field(default_factory=list)
    passed: Counter[str] = field(default_factory=Counter)  # sagas, by event
    owed: Counter[str] = field(default_factory=Counter)


@dataclass
class Overview:
    status: Status
    taken_at: datetime
    plans: list[Figures]

    @property
    def needing_attention(self) -> int:
        own = self.status.services.values()
        return sum((s.parked or 0) + (s.escalated or 0) + (s.failing_calls or 0) for s in own)


class Watcher:
    """It reads only while somebody is looking."""

    def __init__(self, env: Environment, databases: Databases) -> None:
        self._env, self._databases = env, databases
        self._latest: Overview | None = None
        self._reading: asyncio.Task[Overview] | None = None

    async def latest(self) -> Overview:
        if latest := self._younger_than(_FRESH_S):
            return latest
        if not self._reading or self._reading.done():
            self._reading = asyncio.create_task(self._read())
        return self._younger_than(_STALE_S) or await asyncio.shield(self._reading)

    def _younger_than(self, limit_s: float) -> Overview | None:
        if self._latest and (datetime.now(UTC) - self._latest.taken_at).total_seconds() < limit_s:
            return self._latest
        return None

    async def _read(self) -> Overview:
        status, now = await read_status(self._env, self._databases), datetime.now(UTC)
        plans = [await _figures(self._databases, view) for view in views_in(self._env)]
        self._latest = Overview(status, now, plans)
        return self._latest


async def _figures(databases: Databases, view: PlanView) -> Figures:
    figures, table = Figures(view), view.own_table.name
    with suppress(OutageError):
        recent = await databases.fetch(view.owner, _RECENT.format(table=table), STATUSES)
        figures.total, *figures.buckets = recent
        query = newest_first(table, "order_id")
        newest = await databases.fetch(view.owner, query, STATUSES, "", FLOW_SAGAS)
        for saga in (await gather_evidence(databases, view, [row[0] for row in newest]))[0]:
            figures.passed.update(saga.steps.keys())
            figures.owed.update(debt.event for debt in saga.debts() if saga.is_running)
    return figures
