"""The stock counters, and what operators may do to them."""

import json
from collections.abc import Mapping
from uuid import UUID

import asyncpg

from saga_runtime.postgres.database import Database
from saga_runtime.postgres.store import Counters

TABLE = "reservations"

STOCK = Counters(
    # Negative during a shortfall, so a batch cannot hold again the units that it releases.
    read="SELECT sku, on_hand - reserved - shortfall FROM stock WHERE sku = ANY({keys})",
    write="""
        UPDATE stock SET reserved = reserved + ({changes} -> sku -> 0)::bigint,
                         on_hand = on_hand + ({changes} -> sku -> 1)::bigint
        WHERE sku = ANY({keys})
    """,
    find="SELECT sku FROM stock WHERE sku = ANY({keys})",
    # The units asked for include the shortfall, as `read` does.
    supply="""
        INSERT INTO stock (sku, on_hand, supplied)
        SELECT sku, units, units FROM unnest({keys}) sku, CAST({units} -> sku AS bigint) units
        ON CONFLICT (sku) DO UPDATE
        SET on_hand = stock.on_hand + excluded.on_hand - stock.shortfall,
            supplied = stock.supplied + excluded.supplied - stock.shortfall, shortfall = 0
        WHERE excluded.on_hand > stock.shortfall
    """,
)

# With `supplied`, a sale and a delivery that cancel out still change it.
_ETAG = """'"' || left(encode(sha256(
    concat_ws(' ', on_hand, reserved, supplied, shortfall)::bytea), 'hex'), 20) || '"'"""
_LEVEL = f"sku, on_hand, reserved, on_hand - reserved AS available, shortfall, {_ETAG} AS etag"
# Sorted, like every other write to stock, so that no two can deadlock.
_SET = f"""
    INSERT INTO stock (sku, on_hand, supplied)
    SELECT sku, units, units FROM unnest($1::text[], $2::bigint[]) AS levels (sku, units)
    ORDER BY sku COLLATE "C"
    ON CONFLICT (sku) DO UPDATE
    SET on_hand = excluded.on_hand, supplied = stock.supplied + excluded.on_hand - stock.on_hand,
        shortfall = 0
    WHERE excluded.on_hand >= stock.reserved
    RETURNING {_LEVEL}
"""
_SET_IF_MATCH = f"""
    UPDATE stock SET on_hand = $2, supplied = supplied + $2 - on_hand, shortfall = 0
    WHERE sku = $1 AND $2 >= reserved AND ARRAY['*', {_ETAG}] && $3::text[]
    RETURNING {_LEVEL}
"""
_START_IMPORT = """
    INSERT INTO stock_imports AS known (digest) VALUES ($1)
    ON CONFLICT (digest) DO UPDATE
    SET import_id = CASE WHEN $2 THEN excluded.import_id ELSE known.import_id END,
        started_at = CASE WHEN $2 THEN excluded.started_at ELSE known.started_at END
    RETURNING import_id, started_at
"""
# The proposed row is right for a SKU with no holds. Its level is on_hand - shortfall.
_IMPORT = """
    WITH imported AS (
        INSERT INTO stock (sku, on_hand, supplied, shortfall, import_id)
        SELECT sku, greatest(units, 0), greatest(units, 0), greatest(-units, 0), $3
        FROM unnest($1::text[], $2::bigint[]) AS levels (sku, units)
        ORDER BY sku COLLATE "C"
        ON CONFLICT (sku) DO UPDATE
        SET on_hand = greatest(excluded.on_hand, stock.reserved),
            supplied = stock.supplied + greatest(excluded.on_hand, stock.reserved) - stock.on_hand,
            shortfall = greatest(stock.reserved - excluded.on_hand, 0) + excluded.shortfall,
            import_id = excluded.import_id
        WHERE stock.import_id IS DISTINCT FROM excluded.import_id
        RETURNING 1)
    SELECT count(*) FROM imported
"""
_SHORT = f"SELECT {_LEVEL} FROM stock WHERE sku = ANY($1) AND shortfall > 0"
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


async def set_level_if_match(
    database: Database, sku: str, on_hand: int, etags: list[str]
) -> list[asyncpg.Record]:
    """Like `set_levels`, for a SKU that has one of these ETags. `*` stands for any."""
    return await database.fetch(_SET_IF_MATCH, sku, on_hand, etags)


async def start_import(database: Database, digest: str, again: bool) -> asyncpg.Record:
    [started] = await database.fetch(_START_IMPORT, digest, again)
    return started


async def import_levels(database: Database, import_id: UUID, on_hand: Mapping[str, int]) -> int:
    """Sets the SKUs that this import has not set yet, and returns how many those were."""
    count: int = await database.fetch_value(
        _IMPORT, list(on_hand), list(on_hand.values()), import_id
    )
    return count


async def short_levels(database: Database, skus: list[str]) -> list[asyncpg.Record]:
    return await database.fetch(_SHORT, skus)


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
