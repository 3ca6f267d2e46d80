"""Reads orders for the API, without their carts and addresses."""

from collections.abc import Collection

from pydantic import TypeAdapter

from order_svc.paging import newest_first
from order_svc.schemas import OrderView, view
from order_svc.state import Order, Status
from saga_runtime.postgres.database import Database

TABLE = "orders"

_SUMMARY = """
    json_build_object('order_id', order_id, 'status', status, 'saga', saga,
        'amount_minor', amount_minor, 'currency', currency, 'unwinding', unwinding),
    status = 'PENDING' AND deadline_at <= now()
"""
_FIND = f"SELECT {_SUMMARY} FROM orders WHERE order_id = ANY($1)"
_parse = TypeAdapter(Order).validate_json


async def find(database: Database, order_ids: Collection[str]) -> list[OrderView]:
    return await _views(database, _FIND, order_ids)


async def newest(
    database: Database, statuses: list[Status], after: str, limit: int
) -> list[OrderView]:
    return await _views(database, newest_first(_SUMMARY), statuses, after, limit)


async def _views(database: Database, sql: str, *args: object) -> list[OrderView]:
    return [view(_parse(order), overdue) for order, overdue in await database.fetch(sql, *args)]
