"""Reads the four databases so that a saga in flight can never look like a breach.

No snapshot spans databases. So the orders are seen twice, once before the participants and once
after: what an order said *before* must already hold in each participant, and whatever a
participant has done must be allowed by the order *after*.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple

from saga_runtime.postgres.database import Connection, Database
from saga_runtime.settings import Environment

Record = Any  # a row, read by column name
_PAGE = 2000
_TIMEOUT_S = 600


class OrderFacts(NamedTuple):
    """Each is None where there is no row."""

    order_id: str
    before: Record
    inventory: Record
    payment: Record
    shipping: Record
    after: Record


_IS_ABANDONED = "status = 'CONFIRMED' AND unwinding IS NOT NULL AS is_abandoned"
# In the order of their snapshots: (service, query).
_SOURCES = (
    (
        "order",
        f"""SELECT order_id, status, {_IS_ABANDONED}, saga, awaiting, amount_minor, currency,
                  deadline_at IS NOT NULL AS has_deadline, deadline_at <= now() AS is_overdue,
                  (SELECT md5(jsonb_object_agg(sku, units)::text) FROM (
                      SELECT line ->> 'sku' AS sku, sum((line -> 'quantity')::bigint) AS units
                      FROM jsonb_array_elements(items) line GROUP BY 1) summed) AS cart
           FROM orders""",
    ),
    ("inventory", "SELECT order_id, status, md5(cart::text) AS cart FROM reservations"),
    ("payment", "SELECT order_id, status, amount_minor, currency FROM payments"),
    ("shipping", "SELECT order_id, status FROM shipments"),
    ("order", f"SELECT order_id, status, {_IS_ABANDONED} FROM orders"),
)
_STOCK = """
    SELECT sku, coalesce(on_hand, 0) AS on_hand, coalesce(reserved, 0) AS reserved,
           coalesce(supplied, 0) AS supplied,
           coalesce(held, 0)::bigint AS held, coalesce(sold, 0)::bigint AS sold
    FROM stock FULL JOIN (
        SELECT key COLLATE "C" AS sku,
               sum(value::bigint) FILTER (WHERE status = 'PENDING') AS held,
               sum(value::bigint) FILTER (WHERE status = 'RESERVED') AS sold
        FROM reservations, jsonb_each(cart) WHERE status IN ('PENDING', 'RESERVED') GROUP BY 1
    ) by_orders USING (sku)
"""
_BACKLOG = """
    SELECT (SELECT count(*) FROM outbox) AS unsent,
           (SELECT count(*) FROM outbox WHERE refusal IS NOT NULL) AS refused_by_kafka,
           (SELECT count(*) FROM parked_events WHERE resolved_at IS NULL) AS parked,
           (SELECT count(*) FROM deferred_events) AS deferred,
           (SELECT count(*) FROM saga_state WHERE escalation IS NOT NULL) AS escalated,
           (SELECT count(*) FROM saga_state WHERE call_due_at IS NOT NULL AND call_tries > 0)
               AS failing_calls
"""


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

    async def orders(self) -> AsyncIterator[list[OrderFacts]]:
        """Every id in any database, a page at a time, so memory does not grow with them."""
        after: str | None = ""
        while after is not None:
            paging = f"WHERE order_id > $1 ORDER BY order_id LIMIT {_PAGE}"
            pages = await asyncio.gather(
                *(s.fetch(f"{s.query} {paging}", after) for s in self._sources)
            )
            # Ids are collated "C", which is also how Python compares them.
            after = min((page[-1][0] for page in pages if len(page) == _PAGE), default=None)
            by_id = [{r[0]: r for r in page if after is None or r[0] <= after} for page in pages]
            order_ids = sorted(set[str]().union(*by_id))
            yield [OrderFacts(key, *[rows.get(key) for rows in by_id]) for key in order_ids]

    async def stock(self) -> AsyncIterator[Record]:
        inventory = self._by_service["inventory"]
        await inventory.fetch(f"DECLARE balances NO SCROLL CURSOR FOR {_STOCK}")
        while page := await inventory.fetch(f"FETCH {_PAGE} FROM balances"):
            for row in page:
                yield row

    async def backlogs(self) -> dict[str, dict[str, int]]:
        return {
            service: dict((await source.fetch(_BACKLOG))[0])
            for service, source in self._by_service.items()
        }


@asynccontextmanager
async def take_snapshot(env: Environment) -> AsyncIterator[Snapshot]:
    async with AsyncExitStack() as sessions:
        sources = []
        for service, query in _SOURCES:
            database = Database(env, service)
            source = _Source(
                database, await sessions.enter_async_context(database.session()), query
            )
            await source.fetch("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            await source.fetch("SELECT set_config('jit', 'off', true)")  # fixes the snapshot
            sources.append(source)
        yield Snapshot(sources)
