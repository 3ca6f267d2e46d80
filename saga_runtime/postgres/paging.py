"""SQL for a page of sagas: those with a status in $1, older than the saga $2, at most $3."""

from collections.abc import Iterable

NEWEST_FIRST = "ORDER BY created_at DESC, order_id DESC LIMIT $3"


def older(table: str) -> str:
    return f"""(created_at, order_id) < (
        coalesce((SELECT created_at FROM {table} WHERE order_id = $2), 'infinity'), $2)"""


def newest_first(table: str, columns: str, equal: Iterable[str] = ()) -> str:
    """It walks the index once for each status, so it does not slow down as sagas pile up.

    The columns in `equal` must have the values $4 and on.
    """
    wanted = "".join(f"{name} = ${number} AND " for number, name in enumerate(equal, 4))
    return f"""
        SELECT {columns} FROM unnest($1::text[]) AS wanted (name), LATERAL (
            SELECT * FROM {table} WHERE {wanted} status = name AND {older(table)} {NEWEST_FIRST}
        ) page {NEWEST_FIRST}
    """


def children(plan_name: str) -> str:
    """An SQL condition on a child plan's table: the saga belongs to the saga $1."""
    first, past = f"$1 || '/{plan_name}/'", f"$1 || '/{plan_name}0'"  # "0" comes after "/"
    return f"""order_id > {first} AND order_id < {past}
        AND strpos(substr(order_id, length({first}) + 1), '/') = 0"""
