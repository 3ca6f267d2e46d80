"""The table of webhooks that wait to be delivered."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from saga_runtime.postgres.backlog import FAILING_AFTER_TRIES
from saga_runtime.postgres.database import Database

# A saga's statement takes this in. After a restore, the same webhook may be waiting already.
INSERT_WEBHOOKS = """
    INSERT INTO saga_webhooks (id, saga_id, type, data)
    SELECT * FROM unnest({0}::text[], {1}::text[], {2}::text[], {3}::text[])
    ON CONFLICT DO NOTHING
"""
_CLAIM = """
    UPDATE saga_webhooks SET due_at = now() + $2::float8 * interval '1 s'
    WHERE id = ANY(ARRAY(
        SELECT id FROM saga_webhooks WHERE due_at <= now()
        ORDER BY due_at LIMIT $1 FOR UPDATE SKIP LOCKED))
    RETURNING id, type, data, created_at, failures
"""
_RECORD = """
    WITH delivered AS (DELETE FROM saga_webhooks WHERE id = ANY($1))
    UPDATE saga_webhooks SET
        failures = failures + 1,
        error = ($3::text[])[array_position($2, id)],
        due_at = now() + ($4::float8[])[array_position($2, id)] * interval '1 s'
    WHERE id = ANY($2::text[])
"""
_DROP_EXPIRED = """
    DELETE FROM saga_webhooks WHERE id = ANY(ARRAY(
        SELECT id FROM saga_webhooks WHERE created_at < now() - $1::float8 * interval '1 day'
        ORDER BY created_at LIMIT $2 FOR UPDATE SKIP LOCKED))
    RETURNING saga_id, type
"""

_MAX_COUNTED = 10_000  # so that a look costs the same however many wait
_LATE_AFTER_S = 60
WEBHOOK_BACKLOG = f"""
    SELECT count(*) AS waiting,
           count(*) FILTER (WHERE failures >= {FAILING_AFTER_TRIES}) AS failing,
           extract(epoch FROM now() - min(created_at))::float8 AS oldest_s,
           mode() WITHIN GROUP (ORDER BY error) AS error
    FROM (SELECT created_at, failures, error FROM saga_webhooks
          ORDER BY created_at LIMIT {_MAX_COUNTED}) oldest
"""


class NewWebhook(NamedTuple):
    id: str
    saga_id: str
    type: str
    data: str


class Webhook(NamedTuple):
    id: str
    type: str
    data: str
    created_at: datetime
    failures: int


class Retry(NamedTuple):
    id: str
    error: str
    wait_s: float


@dataclass(frozen=True)
class WebhookBacklog:
    waiting: int
    failing: int
    oldest_s: float | None
    error: str | None  # the most common one

    @property
    def trouble(self) -> str | None:
        if not self.failing and (self.oldest_s or 0) < _LATE_AFTER_S:
            return None
        count = f"{self.waiting:,}{' or more' * (self.waiting == _MAX_COUNTED)}"
        cause = self.error or "the receiver is slow, or no replica has SAGA_WEBHOOK_URL"
        return f"webhooks: {count} undelivered, as {cause}"


async def claim(database: Database, limit: int, lease_s: float) -> list[Webhook]:
    """Those that have been due the longest. No other replica takes them for `lease_s`."""
    return [Webhook(*row) for row in await database.fetch(_CLAIM, limit, lease_s)]


async def record(database: Database, delivered: Sequence[str], retries: Sequence[Retry]) -> None:
    columns = zip(*retries, strict=True) if retries else ((), (), ())
    await database.fetch(_RECORD, delivered, *columns)


async def drop_expired(database: Database, keep_days: float, limit: int) -> list[tuple[str, str]]:
    """Returns the saga's id and the type of each."""
    return [(row[0], row[1]) for row in await database.fetch(_DROP_EXPIRED, keep_days, limit)]
