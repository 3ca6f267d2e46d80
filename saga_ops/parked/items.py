"""Reads what needs attention from the services' databases, so it works while they are down."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from saga_ops.diagnosis.explaining import HELD_BACK
from saga_ops.diagnosis.wording import fields_to_fill, reworded
from saga_ops.parked.remedies import Remedy, remedy_for
from saga_ops.plans import STANDING, keyed_for, noun_in, views_in
from saga_ops.trace.events import masked_value
from saga_runtime import envelope
from saga_runtime.engine.parking import Parked
from saga_runtime.errors import UserError
from saga_runtime.postgres.backlog import FAILING_AFTER_TRIES
from saga_runtime.postgres.database import Connection, Database
from saga_runtime.settings import Environment, require_service

# Any shorter wait for a lock is everyday contention.
_LOCKED_AFTER_S = 5
_ITEMS = f"""
    SELECT *, kind IN ('parked', 'locked', 'version') AND EXISTS (
        SELECT FROM saga_state WHERE order_id = items.order_id AND deadline_at <= now()
    ) AS holds_deadline FROM (
        SELECT 'parked' AS kind, min(id) AS number, order_id, min(parked_at) AS since,
               (array_agg(cause ORDER BY id))[1] AS cause, count(*) - 1 AS followers
        FROM parked_events WHERE resolved_at IS NULL
        GROUP BY order_id, CASE WHEN order_id IS NULL THEN id END
        UNION ALL
        SELECT CASE WHEN (array_agg(cause ORDER BY id))[1] LIKE '%{HELD_BACK}%'
                    THEN 'version' ELSE 'locked' END,
               NULL, order_id, min(deferred_at), (array_agg(cause ORDER BY id))[1], count(*) - 1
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
_VERBS = {"parked": ("retry", "discard"), "escalated": ("retry",)}  # unless a plan says more
_HISTORY = """
    SELECT at, action, operator, note FROM operator_actions
    WHERE order_id = $1 OR parked_id = $2 ORDER BY id
"""


class Ref(NamedTuple):
    """`billing#17` is a parked event, and `flights:T-9042` a saga in one service."""

    service: str
    number: int | None
    saga_id: str | None

    @classmethod
    def parse(cls, text: str) -> Ref:
        if not (parts := re.fullmatch(r"(\w+)(?:#([0-9]{1,15})|:(.+))", text)):
            raise UserError(f"{text!r} is not an id from `saga parked list`, such as payment#17")
        return cls(parts[1], int(parts[2]) if parts[2] else None, parts[3])

    def __str__(self) -> str:
        return f"{self.service}:{self.saga_id}" if self.saga_id else f"{self.service}#{self.number}"


class Item(BaseModel):
    id: str
    service: str
    kind: Literal["parked", "locked", "version", "escalated", "provider", "unsent"]
    saga_id: str | None
    since: datetime
    cause: str
    followers: int
    holds_deadline: bool  # the saga's deadline has passed, and waits behind this
    remedy: Remedy = Field(exclude=True)
    plan: str | None = Field(None, exclude=True)  # known only for an escalation

    def as_json(self, noun: str) -> dict[str, Any]:
        return keyed_for(noun, self.model_dump())


async def read_items(
    env: Environment, service: str, saga_id: str | None = None, limit: int | None = None
) -> list[Item]:
    async with Database(env, service).session() as connection:
        rows = await connection.fetch(_ITEMS, saga_id, limit, timeout=60)
        items = [
            Item(
                id=str(Ref(service, row["number"], None if row["number"] else row["order_id"])),
                service=service,
                saga_id=row["order_id"],
                remedy=Remedy(_VERBS.get(row["kind"], ())),
                **{**row, "cause": reworded(row["cause"], noun_in(env))},
            )
            for row in rows
        ]
        await _find_remedies(env, connection, service, items)
    return items


async def _find_remedies(
    env: Environment, connection: Connection, service: str, items: list[Item]
) -> None:
    """What an escalation takes depends on where its row stands in the plan."""
    escalated = {(item.saga_id, item.cause): item for item in items if item.kind == "escalated"}
    for view in views_in(env) if escalated else ():
        if table := view.tables.get(service):
            query = f"SELECT order_id, escalation, {STANDING} FROM {table.name}"
            saga_ids = [saga_id for saga_id, _ in escalated]
            for row in await connection.fetch(f"{query} WHERE order_id = ANY($1)", saga_ids):
                if item := escalated.get((row["order_id"], row["escalation"])):
                    standing, item.plan = table.standing(row), view.name
                    item.remedy = remedy_for(service, item.cause, standing, row["is_unwinding"])


async def read_details(env: Environment, ref: Ref) -> dict[str, Any]:
    """One item in full, with what it takes and what operators have done about its saga."""
    require_service(env, ref.service)
    async with Database(env, ref.service).session() as connection:
        details: dict[str, Any] = {"id": str(ref), "saga_id": ref.saga_id}
        if ref.number:
            row = await connection.fetchrow("SELECT * FROM parked_events WHERE id = $1", ref.number)
            if not row:
                raise UserError(f"there is no {ref}")
            details |= _parked(env, Parked.of(row)) | {"resolved_at": row["resolved_at"]}
        history: Sequence[Any] = await connection.fetch(_HISTORY, details["saga_id"], ref.number)
    items = await read_items(env, ref.service, details["saga_id"]) if details["saga_id"] else []
    if not (ref.number or items or history):
        raise UserError(f"nothing needs attention at {ref}")
    for item in items:
        if item.kind == "escalated" and ref.saga_id:
            details["takes"] = item.remedy.verbs
            if kind := item.remedy.done_by_hand:
                details["fields_for_done"] = json.loads(fields_to_fill(kind))
    noun = noun_in(env)
    details["waiting"] = [item.as_json(noun) for item in items]
    return keyed_for(noun, details | {"actions_taken": [dict(action) for action in history]})


def _parked(env: Environment, parked: Parked) -> dict[str, Any]:
    record = parked.record
    name = (envelope.header(record.headers, envelope.TYPE) or b"").decode(errors="backslashreplace")
    kind = next((view.kinds[name] for view in views_in(env) if name in view.kinds), None)
    return {
        "saga_id": parked.order_id,
        "cause": reworded(parked.cause, noun_in(env)),
        "record": f"{record.topic}, partition {record.partition}, offset {record.offset}",
        "type": name or None,
        "data": masked_value(kind, record.value),
    }
