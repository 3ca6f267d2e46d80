"""Lists of sagas. Each query walks one index, so none slows down as sagas pile up."""

from saga_ops.console.hooks import ConsoleHooks
from saga_ops.diagnosis.evidence import Databases
from saga_ops.plans import PlanView, Record
from saga_runtime.postgres.paging import NEWEST_FIRST, newest_first, older
from saga_runtime.protocol.rows import Status

PAGE = 50
STATUSES = [status.value for status in Status]

_COLUMNS = "order_id AS id, status, saga, created_at, updated_at, unwinding ->> 'reason' AS reason"
_RUNNING = """
    SELECT {columns}
    FROM (SELECT * FROM {table} WHERE deadline_at IS NOT NULL ORDER BY deadline_at) running
    WHERE status = ANY($1) AND {older} {newest_first}
"""
_STARTING_WITH = """
    SELECT {columns} FROM {table}
    WHERE order_id >= $1 AND order_id <= $1 || chr(1114111) AND order_id > $2
    ORDER BY order_id LIMIT $3
"""


async def list_sagas(
    databases: Databases, view: PlanView, search: str, show: str, after: str
) -> tuple[list[Record], str | None]:
    """A page, and what to pass as `after` for the next. A search is of all the plan's sagas."""
    table = view.own_table.name
    columns = ", ".join(filter(None, (_COLUMNS, view.hooks("console", ConsoleHooks).columns)))
    if search:
        query = _STARTING_WITH.format(table=table, columns=columns)
    elif show == "RUNNING":
        query = _RUNNING.format(
            table=table, columns=columns, older=older(table), newest_first=NEWEST_FIRST
        )
    else:
        query = newest_first(table, columns)
    wanted = search or ([show] if show in STATUSES else STATUSES)
    rows = await databases.fetch(view.owner, query, wanted, after, PAGE + 1)
    return rows[:PAGE], rows[PAGE - 1]["id"] if rows[PAGE:] else None
