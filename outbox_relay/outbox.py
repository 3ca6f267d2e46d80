"""The relay's SQL: the lease that makes one relay active, and the rows that it must send."""

import secrets
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from events.envelope import Envelope
from saga_runtime.database import Database

LEASE_S = 5
HOLD_S = 5
_MAX_ROUND_BYTES = 4_000_000
# Each poll steps over the rows deleted since the last vacuum, and autovacuum comes once a minute.
_VACUUM_AFTER_ROWS = 10_000

# Losing one of these commits only sends a duplicate, so none waits for the disk.
_NO_SYNC = "set_config('synchronous_commit', 'off', true)"
_LEASE = f"""
    UPDATE relay_lease SET holder = $1, expires_at = now() + $2::float8 * interval '1 s'
    WHERE only_row AND (holder = $1 OR expires_at <= now()) RETURNING true, {_NO_SYNC}
"""
# There is no cursor: a row with a lower number can commit after one with a higher.
_REMOVE_AND_READ = f"""
    WITH removed AS (DELETE FROM outbox WHERE seq = ANY($1::bigint[]))
    SELECT seq, created_at, id, aggregateid, type, source, payload, causation_id, traceparent
    FROM (
        SELECT *, sum(size_bytes) OVER (ORDER BY seq) AS bytes_so_far FROM outbox
        WHERE seq NOT IN (SELECT unnest($1::bigint[]))
          AND aggregateid NOT IN (SELECT aggregateid FROM outbox WHERE retry_at > now())
        ORDER BY seq LIMIT $2
    ) unsent RIGHT JOIN {_NO_SYNC} ON bytes_so_far < {_MAX_ROUND_BYTES}
    ORDER BY seq
"""
_HOLD = f"UPDATE outbox SET refusal = $2, retry_at = now() + interval '{HOLD_S} s' WHERE seq = $1"


class Unsent(NamedTuple):
    seq: int
    time: datetime
    envelope: Envelope


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._dead_rows = 0
        self._holder = secrets.token_hex(8)

    async def lease(self, duration_s: float = LEASE_S) -> bool:
        """Takes or renews the lease. Unlike a lock, it also runs out when its holder freezes."""
        return bool(await self._database.fetch(_LEASE, self._holder, duration_s))

    async def advance(self, acknowledged: Sequence[int], limit: int) -> list[Unsent]:
        """Removes exactly the acknowledged rows, and returns the oldest of the rest."""
        self._dead_rows += len(acknowledged)
        if self._dead_rows > _VACUUM_AFTER_ROWS:
            self._dead_rows = 0
            await self._database.fetch("VACUUM (SKIP_LOCKED) outbox")
        rows = await self._database.fetch(_REMOVE_AND_READ, acknowledged, limit)
        return [Unsent(seq, time, Envelope(*rest)) for seq, time, *rest in rows if seq]

    async def hold(self, row: Unsent, refusal: str) -> None:
        """Sets a row aside for a while, and with it the later rows of its order."""
        await self._database.fetch(_HOLD, row.seq, refusal)
