"""Reads an order's page, and counts what its refunds have claimed."""

from typing import Any

from pydantic_core import from_json

from events.plan import refund
from saga_runtime.postgres.database import Database
from saga_runtime.postgres.paging import children
from saga_runtime.postgres.store import Counters
from saga_runtime.serving.erasing import Erasable

PERSONAL = Erasable(("ship_to", "email", "metadata"))

CLAIMS = Counters(
    read="""
        SELECT name, total - coalesce(
            (SELECT claimed FROM refund_claims WHERE name = line.name COLLATE "C"), 0)
        FROM bought({keys}) line
    """,
    write="""
        INSERT INTO refund_claims AS so_far
        SELECT name, ({changes} -> name -> 0)::bigint - ({changes} -> name -> 1)::bigint, total
        FROM bought({keys}) ORDER BY name COLLATE "C"
        ON CONFLICT (name) DO UPDATE SET claimed = so_far.claimed + excluded.claimed
    """,
    find="SELECT name FROM refund_claims WHERE name = ANY({keys})",
)

_DETAILS = f"""
    SELECT row_to_json(details) FROM (
        SELECT items, ship_to, email, shipping_minor, tax_minor, discount_minor, customer_id,
               metadata, fulfilment, created_at, nullif(tracking_code, '') AS tracking_code,
               ARRAY(SELECT row_to_json(each) FROM (
                   SELECT split_part(order_id, '/', -1) AS refund_id, status, saga, amount_minor,
                          restock, reason, unwinding ->> 'reason' AS failure, created_at
                   FROM refunds WHERE {children(refund.name)} ORDER BY created_at, order_id
               ) each) AS refunds
        FROM orders WHERE order_id = $1) details
"""


async def details(database: Database, order_id: str) -> dict[str, Any]:
    return dict(from_json(await database.fetch_value(_DETAILS, order_id)))


async def left_minor(database: Database, order_id: str) -> int:
    [(_, left)] = await database.fetch(CLAIMS.read.format(keys="$1::text[]"), [f"{order_id}\t"])
    return int(left)
