"""Reads shipments for the API, and counts each day's courier slots."""

from saga_runtime.postgres.database import Database
from saga_runtime.postgres.store import Counters
from saga_runtime.serving.erasing import Erasable
from shipping_svc.state import UNDONE, Status

_CLOSED = ", ".join(f"'{status}'" for status in sorted({*UNDONE, Status.DISPATCHED}))
ADDRESSES = Erasable(("ship_to", "label_url"), has_ended=f"status IN ({_CLOSED})")

AT_THE_WAREHOUSE = "(awaits_packing AND status = 'BOOKED' AND facts ? 'OrderConfirmed') IS TRUE"
_STARTED = f"""
    SELECT order_id, status, tracking_code, label_url,
           {AT_THE_WAREHOUSE} AS awaits_dispatch
    FROM shipments WHERE order_id = $1 AND status NOT IN ('NEW', 'SKIPPED') AND items <> '[]'
"""


def daily_slots(capacity: int) -> Counters:
    return Counters(
        read=f"""
            SELECT to_char(today, 'YYYY-MM-DD'),
                   {capacity} - coalesce((SELECT booked FROM courier_days WHERE day = today), 0)
            FROM CAST(now() AT TIME ZONE 'UTC' AS date) today WHERE 'today' = ANY({{keys}})
        """,
        # A limit that was lowered below what is booked must still let slots be given back.
        write=f"""
            INSERT INTO courier_days
            SELECT day::date, ({{changes}} -> day -> 0)::bigint, {capacity}
            FROM unnest({{keys}}) day ORDER BY 1
            ON CONFLICT (day) DO UPDATE SET booked = courier_days.booked + excluded.booked,
                capacity = greatest(excluded.capacity, courier_days.booked)
        """,
        find="SELECT to_char(day, 'YYYY-MM-DD') FROM courier_days WHERE day = ANY({keys}::date[])",
    )


async def started(database: Database, order_id: str) -> list[dict[str, object]]:
    return [dict(row) for row in await database.fetch(_STARTED, order_id)]
