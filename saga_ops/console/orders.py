"""Lists of orders. Each query walks one index, so none slows down as orders pile up."""

from saga_ops.diagnosis.evidence import Databases, Record
from saga_runtime.postgres.paging import NEWEST_FIRST, newest_first, older

PAGE = 50
STATUSES = ["PENDING", "CONFIRMED", "CANCELLED"]

_COLUMNS = """order_id, status, saga, amount_minor, currency, created_at, updated_at,
    unwinding ->> 'reason' AS reason"""
NEWEST = newest_first("orders", _COLUMNS)
_RUNNING = f"""
    SELECT {_COLUMNS}
    FROM (SELECT * FROM orders WHERE deadline_at IS NOT NULL ORDER BY deadline_at) running
    WHERE status = ANY($1) AND {older("orders")} {NEWEST_FIRST}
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
