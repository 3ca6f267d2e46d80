"""SQL for a page of sagas: those with a status in $1, older than the saga $2, at most $3."""

NEWEST_FIRST = "ORDER BY created_at DESC, order_id DESC LIMIT $3"


def older(table: str) -> str:
    return f"""(created_at, order_id) < (
        coalesce((SELECT created_at FROM {table} WHERE order_id = $2), 'infinity'), $2)"""


def newest_first(table: str, columns: str) -> str:
    """It walks the index once for each status, so it does not slow down as sagas pile up."""
    return f"""
        SELECT {columns} FROM unnest($1::text[]) AS wanted (name), LATERAL (
            SELECT * FROM {table} WHERE status = name AND {older(table)} {NEWEST_FIRST}
        ) page {NEWEST_FIRST}
    """
