"""SQL for a page of orders: those with a status in $1, older than the order $2, at most $3."""

OLDER = """(created_at, order_id) < (
    coalesce((SELECT created_at FROM orders WHERE order_id = $2), 'infinity'), $2)"""
NEWEST_FIRST = "ORDER BY created_at DESC, order_id DESC LIMIT $3"


def newest_first(columns: str) -> str:
    """It walks the index once for each status, so it does not slow down as orders pile up."""
    return f"""
        SELECT {columns} FROM unnest($1::text[]) AS wanted (name), LATERAL (
            SELECT * FROM orders WHERE status = name AND {OLDER} {NEWEST_FIRST}) page {NEWEST_FIRST}
    """
