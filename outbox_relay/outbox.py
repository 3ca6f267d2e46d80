"""The relay's SQL: the lease that makes one relay active, and the rows that it must send."""

import secrets
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from saga_runtime.envelope import ROW, SEQUENCE, Envelope
from saga_runtime.postgres.database import Database

LEASE_S = 5
HOLD_S = 5
MAX_ROUND_BYTES = 4_000_000
# Each poll steps over the rows deleted since the last vacuum, and autovacuum comes once a minute.
_VACUUM_AFTER_ROWS = 10_000

# A lease or a hold that ends much later than any relay would set it is void: the clock went back.
_IS_LEASED = f"expires_at > now() AND expires_at < now() + interval '{2 * LEASE_S} s'"
IS_HELD = f"retry_at > now() AND (refusal IS NULL OR retry_at < now() + interval '{2 * HOLD_S} s')"

# Losing one of these commits only sends a duplicate, so none waits for the disk.
NO_SYNC = "set_config('synchronous_commit', 'off', true)"


def lease_sql(table: str, returning: str) -> str:
    """Takes or renews a lease for the holder $1 and $2 seconds, or else returns no row."""
    return f"""
        UPDATE {table} SET holder = $1, expires_at = now() + $2::float8 * interval '1 s'
        WHERE only_row AND (holder = $1 OR NOT ({_IS_LEASED}))
        RETURNING {returning}, {NO_SYNC}
    """


_LEASE = lease_sql("relay_lease", "EXISTS (SELECT FROM outbox WHERE retry_at IS NOT NULL)")
# There is no cursor: a row with a lower number can commit after one with a higher.
_REMOVE_AND_READ = f"""
    WITH removed AS (DELETE FROM outbox WHERE $3 AND seq = ANY($1::bigint[]))
    SELECT bytes_so_far,
           seq, created_at, row_image,
           id, aggregateid, type, source, payload, causation_id, traceparent
    FROM (
        SELECT *, sum(size_bytes) OVER (ORDER BY seq) AS bytes_so_far FROM outbox
        WHERE seq NOT IN (SELECT unnest($1::bigint[]))
          AND aggregateid NOT IN (SELECT aggregateid FROM outbox WHERE {IS_HELD})
        ORDER BY seq LIMIT $2
    ) unsent RIGHT JOIN {NO_SYNC} ON bytes_so_far - size_bytes < {MAX_ROUND_BYTES}
    ORDER BY seq
"""
_HOLD = f"UPDATE outbox SET refusal = $2, retry_at = now() + interval '{HOLD_S} s' WHERE seq = $1"


class Unsent(NamedTuple):
    seq: int
    time: datetime
    envelope: Envelope
    deployment: str | None = None
    image: str = ""
    timestamp: datetime | None = None  # of the Kafka record, if that is not `time`

    def headers(self) -> list[tuple[str, bytes]]:
        for_recovery = [(ROW, self.image.encode()), (SEQUENCE, b"%d" % self.seq)]
        return self.envelope.headers(self.time, self.deployment) + for_recovery


class Vacuum:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._dead_rows = 0

    async def after(self, removed_rows: int) -> None:
        self._dead_rows += removed_rows
        if self._dead_rows > _VACUUM_AFTER_ROWS:
            self._dead_rows = 0
            await self._database.fetch("VACUUM (SKIP_LOCKED) outbox")


class Outbox:
    def __init__(self, database: Database, deployment: str) -> None:
        self._database = database
        self._deployment = deployment
        self.epoch = database.epoch  # in which the rows were numbered
        self.holds_orders = False
        self._vacuum = Vacuum(database)
        self._holder = secrets.token_hex(8)

    async def lease(self, duration_s: float = LEASE_S) -> bool:
        """Takes or renews the lease. Unlike a lock, it also runs out when its holder freezes."""
        holds_orders = await self._database.fetch_value(_LEASE, self._holder, duration_s)
        self.holds_orders = bool(holds_orders)
        return holds_orders is not None

    async def advance(
        self, acknowledged: Sequence[int], limit: int, *, remove: bool
    ) -> tuple[list[Unsent], bool]:
        """Passes exactly the acknowledged rows. Returns the oldest others, and if more wait."""
        await self._vacuum.after(len(acknowledged) if remove else 0)
        rows = await self._database.fetch(
            _REMOVE_AND_READ, acknowledged, limit, remove, epoch=self.epoch
        )
        unsent = [
            Unsent(seq, time, Envelope(*rest), self._deployment, image)
            for _, seq, time, image, *rest in rows
            if seq
        ]
        return unsent, len(unsent) == limit or (rows[-1][0] or 0) >= MAX_ROUND_BYTES

    async def hold(self, row: Unsent, refusal: str) -> None:
        """Sets a row aside for a while, and with it the later rows of its order."""
        self.holds_orders = True
        await self._database.fetch(_HOLD, row.seq, refusal)
