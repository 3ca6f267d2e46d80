"""Reads payments for the API."""

from saga_runtime.postgres.database import Database

_STARTED = """
    SELECT order_id, status, amount_minor, currency, client_secret FROM payments
    WHERE order_id = $1 AND status NOT IN ('NEW', 'SKIPPED')
"""


async def started(database: Database, order_id: str) -> list[dict[str, object]]:
    return [dict(row) for row in await database.fetch(_STARTED, order_id)]
