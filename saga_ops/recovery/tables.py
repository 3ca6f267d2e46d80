"""A recovery's own writes: whole rows, and the counters' changes, which wait for its end."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any

from pydantic_core import to_json

from saga_runtime.engine.batch import Row
from saga_runtime.postgres.database import Connection
from saga_runtime.postgres.store import Counters, Store
from saga_runtime.webhooks.table import INSERT_WEBHOOKS

Changes = dict[str, tuple[int, int]]
_PAGE = 2000
_ENGINE_COLUMNS = (
    *("version", "size_bytes", "deadline_at", "escalated_at"),
    *("call", "call_due_at", "call_version", "call_fields", "call_error"),
)
# Sagas are taken in no special order, so a sum that is not complete may overdraw a counter.
_ADD_UP = """
    INSERT INTO recovered_counts AS so_far
    SELECT '{name}', key, ({{changes}} -> key -> 0)::bigint, ({{changes}} -> key -> 1)::bigint
    FROM unnest({{keys}}) key
    ON CONFLICT (counters, name) DO UPDATE
    SET held = so_far.held + excluded.held, total = so_far.total + excluded.total
"""
_SUMS = "SELECT name, held, total FROM recovered_counts WHERE counters = $1"


class Tables:
    """One plan's, in one service."""

    def __init__(self, live: Store[Any]) -> None:
        self.counters = live.counters
        self.tally = self.counters and sha256(self.counters.find.encode()).hexdigest()
        adding = self.counters and replace(self.counters, write=_ADD_UP.format(name=self.tally))
        self.store = Store(live.database, live.rules, live.table, adding, live.plan)
        self.store.notices = live.notices
        state = (f.name for f in fields(live.rules.state) if f.name != "order_id")
        columns = [f'"{name}"' for name in (*state, *_ENGINE_COLUMNS)]
        names = ", ".join(columns)
        self._put = f"""
            INSERT INTO {live.table} (order_id, created_at, {names})
            SELECT order_id, created_at, {names}
            FROM jsonb_populate_recordset(NULL::{live.table}, $1::jsonb)
            ON CONFLICT (order_id) DO UPDATE SET updated_at = now(), call_tries = 0,
                ({names}) = ({", ".join(f"excluded.{name}" for name in columns)})
        """

    async def read(self, saga_ids: Sequence[str]) -> dict[str, Row[Any]]:
        try:
            return (await self.store.read(saga_ids, ()))[0]
        except OverflowError:
            half = len(saga_ids) // 2
            return await self.read(saga_ids[:half]) | await self.read(saga_ids[half:])

    async def with_open_calls(self) -> AsyncIterator[list[str]]:
        sql = f"SELECT order_id FROM {self.store.table} WHERE call_due_at IS NOT NULL"
        saga_ids = [row[0] for row in await self.store.database.fetch(sql)]
        for first in range(0, len(saga_ids), _PAGE):
            yield saga_ids[first : first + _PAGE]

    async def add_webhooks(self, moves: Iterable[tuple[Any, Any]]) -> None:
        """For rows that are adopted, as nothing says whether the lost database had sent theirs.

        It comes before the rows are put, since a repeated run would find them unchanged.
        """
        if self.store.notices and (webhooks := self.store.notices.webhooks_for(moves)):
            sql = INSERT_WEBHOOKS.format("$1", "$2", "$3", "$4")
            await self.store.database.fetch(sql, *zip(*webhooks, strict=True))

    def putting(
        self, rows: Mapping[str, tuple[Row[Any], float | None]], changes: Changes, now: datetime
    ) -> tuple[str, *tuple[object, ...]]:
        """One statement and its arguments. Each row comes with the seconds to its deadline."""
        stored = to_json([_as_stored(*each, now) for each in rows.values()]).decode()
        if not (changes and self.store.counters):
            return self._put, stored
        return _with_changes(self.store.counters.write, changes, self._put, stored)

    async def sums(self, connection: Connection) -> Changes:
        rows = await connection.fetch(_SUMS, self.tally)
        return {name: (held, total) for name, held, total in rows}


async def shortfalls(connection: Connection, counters: Counters, changes: Changes) -> Counter[str]:
    """What has been held or sold beyond all that the backup has: it was supplied since."""
    if not counters.supply:
        return Counter()
    free = await connection.fetch(counters.read.format(keys="$1::text[]"), changes.keys())
    needed = Counter({name: held - total for name, (held, total) in changes.items()})
    return needed - Counter({row[0]: row[1] for row in free})


async def apply_sums(
    connection: Connection, counters: Counters, changes: Changes, short: Mapping[str, int]
) -> None:
    if short and counters.supply:
        sql = counters.supply.format(units="$1::jsonb", keys="$2::text[]")
        await connection.execute(sql, to_json(dict(short)).decode(), short.keys())
    sql = counters.write.format(changes="$1::jsonb", keys="$2::text[]")
    await connection.execute(sql, to_json(changes).decode(), changes.keys())


def add(changes: Changes, more: Mapping[str, tuple[int, int]]) -> None:
    for name, (held, total) in more.items():
        if held or total:
            so_far = changes.get(name, (0, 0))
            changes[name] = so_far[0] + held, so_far[1] + total


def _with_changes(
    write: str, changes: Changes, put: str, stored: str
) -> tuple[str, *tuple[object, ...]]:
    adding = write.format(changes="$2::jsonb", keys="$3::text[]")
    return f"WITH adding AS ({adding}) {put}", stored, to_json(changes).decode(), changes.keys()


def _as_stored(row: Row[Any], deadline_s: float | None, now: datetime) -> dict[str, object]:
    return {
        **vars(row.state),
        "version": row.version,
        "size_bytes": row.size_bytes,
        "created_at": row.created_at,
        "deadline_at": None if deadline_s is None else now + timedelta(seconds=deadline_s),
        "escalated_at": now if row.state.escalation else None,
        "call": row.call and str(row.call),
        "call_due_at": row.call and now,
        "call_version": row.call_version,
    }
