"""Reads what needs attention from the services' databases, so it works while they are down."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from saga_ops.trace.story import masked
from saga_runtime import envelope
from saga_runtime.engine.parking import Parked
from saga_runtime.errors import UserError
from saga_runtime.postgres.backlog import FAILING_AFTER_TRIES
from saga_runtime.postgres.database import Database
from saga_runtime.settings import Environment, require_service

# Any shorter wait for a lock is everyday contention.
_LOCKED_AFTER_S = 5
_ITEMS = f"""
    SELECT *, kind IN ('parked', 'locked') AND EXISTS (
        SELECT FROM saga_state WHERE order_id = items.order_id AND deadline_at <= now()
    ) AS holds_deadline FROM (
        SELECT 'parked' AS kind, min(id) AS number, order_id, min(parked_at) AS since,
               (array_agg(cause ORDER BY id))[1] AS cause, count(*) - 1 AS followers
        FROM parked_events WHERE resolved_at IS NULL
        GROUP BY order_id, CASE WHEN order_id IS NULL THEN id END
        UNION ALL
        SELECT 'locked', NULL, order_id, min(deferred_at), (array_agg(cause ORDER BY id))[1],
               count(*) - 1
        FROM deferred_events GROUP BY order_id
        HAVING min(deferred_at) < now() - interval '{_LOCKED_AFTER_S} s'
        UNION ALL
        SELECT 'escalated', NULL, order_id, escalated_at, escalation, 0
        FROM saga_state WHERE escalation IS NOT NULL
        UNION ALL
        SELECT 'provider', NULL, order_id, updated_at, call || ': ' || call_error, 0
        FROM saga_state WHERE call_due_at IS NOT NULL AND call_tries >= {FAILING_AFTER_TRIES}
        UNION ALL
        SELECT 'unsent', NULL, aggregateid, created_at, refusal, 0
        FROM outbox WHERE retry_at IS NOT NULL
    ) items WHERE $1::text IS NULL OR order_id = $1 ORDER BY since, number LIMIT $2
"""
_HISTORY = """
    SELECT at, action, operator, note FROM operator_actions
    WHERE order_id = $1 OR parked_id = $2 ORDER BY id
"""


class Ref(NamedTuple):
    """`payment#17` is a parked event, and `shipping:O-9042` an order in one service."""

    service: str
    number: int | None
    order_id: str | None

    @classmethod
    def parse(cls, text: str) -> "Ref":
        if not (parts := re.fullmatch(r"(\w+)(?:#([0-9]{1,15})|:(.+))", text)):
            raise UserError(f"{text!r} is not an id from `saga parked list`, such as payment#17")
        return cls(parts[1], int(parts[2]) if parts[2] else None, parts[3])

    def __str__(self) -> str:
        return (
            f"{self.service}:{self.order_id}" if self.order_id else f"{self.service}#{self.number}"
        )


class Item(BaseModel):
    id: str
    service: str
    kind: Literal["parked", "locked", "escalated", "provider", "unsent"]
    order_id: str | None
    since: datetime
    cause: str
    followers: int
    holds_deadline: bool  # the order's deadline has passed, and waits behind this


async def read_items(
    env: Environment, service: str, order_id: str | None = None, limit: int | None = None
) -> list[Item]:
    async with Database(env, service).session() as connection:
        rows = await connection.fetch(_ITEMS, order_id, limit, timeout=60)
    return [
        Item(
            id=str(Ref(service, row["number"], None if row["number"] else row["order_id"])),
            service=service,
            **{name: value for name, value in row.items() if name != "number"},
        )
        for row in rows
    ]


async def read_details(env: Environment, ref: Ref) -> dict[str, Any]:
    """One item in full, with what operators have done about its order."""
    require_service(env, ref.service)
    async with Database(env, ref.service).session() as connection:
        details: dict[str, Any] = {"id": str(ref), "order_id": ref.order_id}
        if ref.number:
            row = await connection.fetchrow("SELECT * FROM parked_events WHERE id = $1", ref.number)
            if not row:
                raise UserError(f"there is no {ref}")
            details |= _parked(Parked.of(row)) | {"resolved_at": row["resolved_at"]}
        history: Sequence[Any] = await connection.fetch(_HISTORY, details["order_id"], ref.number)
    items = await read_items(env, ref.service, details["order_id"]) if details["order_id"] else []
    if not (ref.number or items or history):
        raise UserError(f"nothing needs attention at {ref}")
    return details | {"waiting": items, "actions_taken": [dict(action) for action in history]}


def _parked(parked: Parked) -> dict[str, Any]:
    record = parked.record
    name = envelope.header(record.headers, envelope.TYPE) or b""
    return {
        "order_id": parked.order_id,
        "cause": parked.cause,
        "record": f"{record.topic}, partition {record.partition}, offset {record.offset}",
        "type": name.decode(errors="backslashreplace") or None,
        "data": masked(record.value),
    }
