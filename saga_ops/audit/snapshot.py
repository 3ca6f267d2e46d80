"""Reads a plan's databases so that a saga in flight can never look like a breach.

No snapshot spans databases. So the plan's own rows are read twice, once before the participants'
and once after: what a saga said *before* must already hold in each participant, and whatever a
participant has done must be allowed by the saga *after*.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from saga_ops.plans import STANDING, PlanView, Record
from saga_runtime.postgres.database import Connection, Database
from saga_runtime.postgres.tables import IS_OVERDUE
from saga_runtime.settings import Environment

_PAGE = 2000
_TIMEOUT_S = 600
_AFTER = "status, terms, status = 'CONFIRMED' AND unwinding IS NOT NULL AS is_abandoned"
_BEFORE = f"""{_AFTER}, saga, awaiting,
    deadline_at IS NOT NULL AS has_deadline, {IS_OVERDUE} AS is_overdue"""
_BACKLOG = """
    SELECT (SELECT count(*) FROM outbox) AS unsent,
           (SELECT count(*) FROM outbox WHERE refusal IS NOT NULL) AS refused_by_kafka,
           (SELECT count(*) FROM parked_events WHERE resolved_at IS NULL) AS parked,
           (SELECT count(*) FROM deferred_events) AS deferred,
           (SELECT count(*) FROM saga_state WHERE escalation IS NOT NULL) AS escalated,
           (SELECT count(*) FROM saga_state WHERE call_due_at IS NOT NULL AND call_tries > 0)
               AS failing_calls
"""


class SagaRows(NamedTuple):
    """One saga's. A row is None where the service has none."""

    saga_id: str
    before: Record
    parts: Mapping[str, Record]  # by participant
    after: Record


class _Source(NamedTuple):
    database: Database
    connection: Connection
    query: str

    async def fetch(self, sql: str, *args: object) -> list[Record]:
        with self.database.blamed():
            return await self.connection.fetch(sql, *args, timeout=_TIMEOUT_S)


class Snapshot:
    def __init__(self, sources: list[_Source]) -> None:
        self._sources = sources
        self._by_service = {source.database.service: source for source in sources}

    async def sagas(self) -> AsyncIterator[list[SagaRows]]:
        """Every id in any database, a page at a time, so memory does not grow with them."""
        participants = [source.database.service for source in self._sources[1:-1]]
        after: str | None = ""
        while after is not None:
            paging = f"WHERE order_id > $1 ORDER BY order_id LIMIT {_PAGE}"
            pages = await asyncio.gather(
                *(s.fetch(f"{s.query} {paging}", after) for s in self._sources)
            )
            # Ids are collated "C", which is also how Python compares them.
            after = min((page[-1][0] for page in pages if len(page) == _PAGE), default=None)
            by_id = [{r[0]: r for r in page if after is None or r[0] <= after} for page in pages]
            first, last = by_id[0], by_id[-1]
            parts = list(zip(participants, by_id[1:-1], strict=True))
            yield [
                SagaRows(key, first.get(key), {n: r.get(key) for n, r in parts}, last.get(key))
                for key in sorted(set[str]().union(*by_id))
            ]

    async def rows(self, service: str, query: str) -> AsyncIterator[Record]:
        """Any query's rows, as of the same moment as that service's rows of the sagas."""
        source = self._by_service[service]
        await source.fetch(f"DECLARE audited NO SCROLL CURSOR FOR {query}")
        while page := await source.fetch(f"FETCH {_PAGE} FROM audited"):
            for row in page:
                yield row
        await source.fetch("CLOSE audited")

    async def backlogs(self) -> dict[str, dict[str, int]]:
        return {
            service: dict((await source.fetch(_BACKLOG))[0])
            for service, source in self._by_service.items()
        }


@asynccontextmanager
async def take_snapshot(
    env: Environment, view: PlanView, more_columns: Mapping[str, str]
) -> AsyncIterator[Snapshot]:
    owner, *participants = view.tables
    reads = [
        (owner, _BEFORE, more_columns.get(owner)),
        *((service, STANDING, more_columns.get(service)) for service in participants),
        (owner, _AFTER, None),
    ]
    async with AsyncExitStack() as sessions:
        sources = []
        for service, *columns in reads:
            database, table = Database(env, service), view.tables[service].name
            source = _Source(
                database,
                await sessions.enter_async_context(database.session()),
                f"SELECT order_id, {', '.join(filter(None, columns))} FROM {table}",
            )
            await source.fetch("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            await source.fetch("SELECT set_config('jit', 'off', true)")  # fixes the snapshot
            sources.append(source)
        yield Snapshot(sources)
