"""The eight business steps and their undos: at most one provider call, then one statement.

Each statement may be repeated, as an engine runs a step again if it crashes before recording it.
"""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import orjson

from benchmarks.peer_apps.providers import Order, call


class Write(NamedTuple):
    """A statement that yields whether its step succeeded, and its arguments."""

    sql: str
    arguments: tuple[Any, ...]


Step = Callable[[Order], Awaitable[Write]]

# SKUs are locked in order, or two carts could deadlock.
_RESERVE = """
    WITH wanted AS (SELECT * FROM unnest($2::text[], $3::bigint[]) AS line (sku, units)),
    locked AS MATERIALIZED (
        SELECT sku, on_hand - reserved AS available FROM stock
        WHERE sku = ANY($2) ORDER BY sku FOR NO KEY UPDATE),
    hold AS (
        INSERT INTO reservations
        SELECT $1, CASE WHEN count(*) = cardinality($2) THEN 'PENDING' ELSE 'REFUSED' END, $2, $3
        FROM wanted JOIN locked USING (sku) WHERE available >= units
        ON CONFLICT DO NOTHING RETURNING status),
    held AS (
        UPDATE stock SET reserved = reserved + units FROM wanted
        WHERE stock.sku = wanted.sku AND (SELECT status FROM hold) = 'PENDING')
    SELECT coalesce(
        (SELECT status FROM hold), (SELECT status FROM reservations WHERE order_id = $1)
    ) <> 'REFUSED'
"""
_SETTLE = """
    WITH hold AS (
        UPDATE reservations SET status = $2 WHERE order_id = $1 AND status = 'PENDING'
        RETURNING skus, units),
    locked AS MATERIALIZED (
        SELECT sku, line.units FROM hold, unnest(skus, units) AS line (sku, units)
        JOIN stock USING (sku) ORDER BY stock.sku FOR NO KEY UPDATE OF stock)
    UPDATE stock SET reserved = reserved - units,
                     on_hand = on_hand - CASE $2 WHEN 'RESERVED' THEN units ELSE 0 END
    FROM locked WHERE stock.sku = locked.sku RETURNING true
"""


def priced(order: Order) -> Order:
    amount_minor = sum(item["quantity"] * item["unit_price_minor"] for item in order["items"])
    return order | {"amount_minor": amount_minor, "country": order["ship_to"]["country"]}


def ending(order: Order) -> dict[str, Any]:
    failed_step = order.get("failed_step")
    saga = "FAILED" if failed_step else "COMPLETED"
    return {"order_id": order["order_id"], "saga": saga, "failed_step": failed_step}


def _write(sql: str, order: Order, *arguments: object) -> Write:
    return Write(sql, (order["order_id"], *arguments))


def _set_status(table: str, order: Order, status: str, succeeded: bool = True) -> Write:
    sql = f"UPDATE {table} SET status = $2 WHERE order_id = $1 RETURNING {succeeded}"
    return _write(sql, order, status)


async def create(order: Order) -> Write:
    sql = """INSERT INTO orders VALUES ($1, 'PENDING', $2, $3, $4, $5)
             ON CONFLICT DO NOTHING RETURNING true"""
    items, ship_to = (orjson.dumps(order[name]).decode() for name in ("items", "ship_to"))
    return _write(sql, order, items, ship_to, order["amount_minor"], order["currency"])


async def reserve(order: Order) -> Write:
    cart: Counter[str] = Counter()
    for item in order["items"]:
        cart[item["sku"]] += item["quantity"]
    return _write(_RESERVE, order, list(cart), list(cart.values()))


async def authorize(order: Order) -> Write:
    reference = await call(order, "authorize")
    sql = """INSERT INTO payments VALUES ($1, $2, $3, $4) ON CONFLICT (order_id)
             DO UPDATE SET status = payments.status RETURNING reference IS NOT NULL"""
    status = "AUTHORIZED" if reference else "DECLINED"
    return _write(sql, order, status, order["amount_minor"], reference)


async def book(order: Order) -> Write:
    reference = await call(order, "book")
    sql = """INSERT INTO shipments VALUES ($1, $2, $3) ON CONFLICT (order_id)
             DO UPDATE SET status = shipments.status RETURNING reference IS NOT NULL"""
    return _write(sql, order, "BOOKED" if reference else "UNAVAILABLE", reference)


async def capture(order: Order) -> Write:
    if await call(order, "capture"):
        return _set_status("payments", order, "CHARGED")
    return _set_status("payments", order, "CAPTURE_FAILED", succeeded=False)


async def confirm(order: Order) -> Write:
    return _set_status("orders", order, "CONFIRMED")


async def commit_stock(order: Order) -> Write:
    return _write(_SETTLE, order, "RESERVED")


async def dispatch(order: Order) -> Write:
    sql = """UPDATE shipments SET status = 'DISPATCHED', tracking_code = $2
             WHERE order_id = $1 RETURNING true"""
    return _write(sql, order, await call(order, "label"))


async def release_courier(order: Order) -> Write:
    await call(order, "release")
    return _set_status("shipments", order, "RELEASED")


async def void(order: Order) -> Write:
    await call(order, "void")
    return _set_status("payments", order, "VOIDED")


async def release_stock(order: Order) -> Write:
    return _write(_SETTLE, order, "RELEASED")


async def cancel(order: Order) -> Write:
    sql = """UPDATE orders SET status = 'CANCELLED', failed_step = $2
             WHERE order_id = $1 RETURNING true"""
    return _write(sql, order, order["failed_step"])
