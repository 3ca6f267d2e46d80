"""Lists of orders. Each query walks one index, so none slows down as orders pile up."""

from saga_cli.diagnosis.evidence import Databases, Record

PAGE = 50
STATUSES = ["PENDING", "CONFIRMED", "CANCELLED"]

_COLUMNS = """order_id, status, saga, amount_minor, currency, created_at, updated_at,
    unwinding ->> 'reason' AS reason"""
_OLDER = """(created_at, order_id) < (
    coalesce((SELECT created_at FROM orders WHERE order_id = $2), 'infinity'), $2)"""
_NEWEST_FIRST = "ORDER BY created_at DESC, order_id DESC LIMIT $3"
NEWEST = f"""
    SELECT {_COLUMNS} FROM unnest($1::text[]) AS wanted (name), LATERAL (
        SELECT * FROM orders WHERE status = name AND {_OLDER} {_NEWEST_FIRST}) page {_NEWEST_FIRST}
"""
_RUNNING = f"""
    SELECT {_COLUMNS}
    FROM (SELECT * FROM orders WHERE deadline_at IS NOT NULL ORDER BY deadline_at) running
    WHERE status = ANY($1) AND {_OLDER} {_NEWEST_FIRST}
"""
_STARTING_WITH = f"""
    SELECT {_COLUMNS} FROM orders
    WHERE order_id >= $1 AND order_id <= $1 || chr(1114111) AND order_id > $2
    ORDER BY order_id LIMIT $3
"""


async def list_orders(
    databases: Databases, search: str, show: str, after: str
) -> tuple[list[Record], str | None]:
    """A page, and what to pass as `after` for the next. A search is of all orders."""
    if search:
        rows = await databases.fetch("order", _STARTING_WITH, search, after, PAGE + 1)
    else:
        statuses = [show] if show in STATUSES else STATUSES
        rows = await databases.fetch(
            "order", _RUNNING if show == "RUNNING" else NEWEST, statuses, after, PAGE + 1
        )
    return rows[:PAGE], rows[PAGE - 1]["order_id"] if rows[PAGE:] else None
