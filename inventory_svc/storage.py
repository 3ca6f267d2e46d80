"""The stock counters, and what operators may do to them."""

import json
from collections.abc import Mapping

import asyncpg

from saga_runtime.postgres.database import Database
from saga_runtime.postgres.store import Counters

TABLE = "reservations"

STOCK = Counters(
    read="SELECT sku, on_hand - reserved FROM stock WHERE sku = ANY({keys})",
    write="""
        UPDATE stock SET reserved = reserved + ({changes} -> sku -> 0)::bigint,
                         on_hand = on_hand + ({changes} -> sku -> 1)::bigint
        WHERE sku = ANY({keys})
    """,
    find="SELECT sku FROM stock WHERE sku = ANY({keys})",
    supply="""
        INSERT INTO stock (sku, on_hand, supplied)
        SELECT sku, units, units FROM unnest({keys}) sku, CAST({units} -> sku AS bigint) units
        ON CONFLICT (sku) DO UPDATE SET on_hand = stock.on_hand + excluded.on_hand,
                                        supplied = stock.supplied + excluded.supplied
    """,
)

_LEVEL = "sku, on_hand, reserved, on_hand - reserved AS available"
# Sorted, like every other write to stock, so that no two can deadlock.
_SET = f"""
    INSERT INTO stock (sku, on_hand, supplied)
    SELECT sku, units, units FROM unnest($1::text[], $2::bigint[]) AS levels (sku, units)
    ORDER BY sku COLLATE "C"
    ON CONFLICT (sku) DO UPDATE
    SET on_hand = excluded.on_hand, supplied = stock.supplied + excluded.on_hand - stock.on_hand
    WHERE excluded.on_hand >= stock.reserved
    RETURNING {_LEVEL}
"""
_ADJUST = """
    WITH first_time AS (
        INSERT INTO stock_adjustments (sku, adjustment_id, change)
        SELECT sku, $2, $3 FROM stock WHERE sku = $1
        ON CONFLICT DO NOTHING RETURNING 1)
    UPDATE stock SET on_hand = on_hand + $3, supplied = supplied + $3
    WHERE sku = $1 AND EXISTS (SELECT FROM first_time)
"""
_ADJUSTED_BY = "SELECT change FROM stock_adjustments WHERE sku = $1 AND adjustment_id = $2"
_RESERVATION = "SELECT status, cart FROM reservations WHERE order_id = $1 AND cart <> '{}'"


async def levels(database: Database, skus: list[str]) -> list[asyncpg.Record]:
    return await database.fetch(f"SELECT {_LEVEL} FROM stock WHERE sku = ANY($1)", skus)


async def set_levels(database: Database, on_hand: Mapping[str, int]) -> list[asyncpg.Record]:
    """Returns those that were set. A level below what is held is left as it was."""
    return await database.fetch(_SET, list(on_hand), list(on_hand.values()))


async def adjust(database: Database, sku: str, adjustment_id: str, change: int) -> int | None:
    """Applies a change once; returns the change on record for this id, or None for no such SKU."""
    await database.fetch(_ADJUST, sku, adjustment_id, change)
    on_record: int | None = await database.fetch_value(_ADJUSTED_BY, sku, adjustment_id)
    return on_record


async def reservation(database: Database, order_id: str) -> list[dict[str, object]]:
    return [
        {"order_id": order_id, "sku": sku, "quantity": quantity, "status": status}
        for status, cart in await database.fetch(_RESERVATION, order_id)
        for sku, quantity in sorted(json.loads(cart).items())
    ]
