"""An order's events and its present state, as data."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from events import Undo, envelope
from events.registry import EVENT_TYPES
from events.values import printable
from saga_cli.trace.log import RECORDS_PAST_END, Located, Span, find_records
from saga_runtime.database import Database
from saga_runtime.errors import OutageError, UserError
from saga_runtime.kafka import Kafka
from saga_runtime.settings import Environment

COMPENSATIONS = frozenset(name for name, kind in EVENT_TYPES.items() if issubclass(kind, Undo))
_ORDER = """
    SELECT status, saga, created_at, CASE WHEN saga <> 'RUNNING' THEN updated_at END AS ended_at
    FROM orders WHERE order_id = $1
"""
_json_object = TypeAdapter(dict[str, Any]).validate_json


class TracedEvent(BaseModel):
    time: datetime
    service: str
    type: str
    id: str
    causation_id: str | None
    partition: int
    offset: int
    compensation: bool
    duplicate: bool
    data: dict[str, Any] | None  # None if the value is not a JSON object


class Trace(BaseModel):
    order_id: str
    status: str | None = None  # None if the order's row cannot be read
    saga: str | None = None
    events: list[TracedEvent] = []
    notes: list[str] = []


class NoSuchOrderError(UserError):
    pass


async def trace_order(env: Environment, order_id: str) -> Trace:
    trace, span = Trace(order_id=order_id), Span()
    kafka = Kafka(env)
    try:
        async with Database(env, "order").session() as connection:
            row = await connection.fetchrow(_ORDER, order_id, timeout=5)
    except (UserError, OutageError) as error:
        trace.notes.append(f"The order's row cannot be read: {error}")
    else:
        if row is None:
            trace.notes.append("The order service has no such order.")
            span = Span(only_recent=True)
        else:
            trace.status, trace.saga = row["status"], row["saga"]
            span = Span(row["created_at"], row["ended_at"])

    found = await find_records(kafka, order_id, span)
    if not found.records and not trace.status:
        raise NoSuchOrderError(f"there is no order {printable(order_id)}")
    seen: set[str] = set()
    for record in found.records:
        trace.events.append(event := _traced(record, seen))
        seen.add(event.id)
    if trace.status and not found.has_start:
        trace.notes.append(
            "Its first event has not left the outbox yet."
            if trace.saga == "RUNNING" and not found.records
            else "Some or all of its events have aged out of the topic."
        )
    if found.is_cut_short:
        trace.notes.append(f"Reading stopped {RECORDS_PAST_END:,} records after the saga ended.")
    return trace


def _traced(record: Located, seen: set[str]) -> TracedEvent:
    def text(name: str) -> str:
        return (envelope.header(record.headers, name) or b"").decode(errors="backslashreplace")

    event_id = text(envelope.ID)
    return TracedEvent(
        time=datetime.fromtimestamp(record.timestamp / 1000, UTC),
        service=text(envelope.SOURCE),
        type=text(envelope.TYPE),
        id=event_id,
        causation_id=text(envelope.CAUSATION_ID) or None,
        partition=record.partition,
        offset=record.offset,
        compensation=text(envelope.TYPE) in COMPENSATIONS,
        duplicate=bool(event_id) and event_id in seen,
        data=masked(record.value),
    )


def masked(value: bytes | None) -> dict[str, Any] | None:
    """An event's fields, less the payment token, the email, and the address but for its country."""
    with suppress(ValidationError):
        data = _json_object(value or b"")
        if "ship_to" in data:
            address = data["ship_to"] if isinstance(data["ship_to"], dict) else {}
            data["ship_to"] = {k: v if k == "country" else "***" for k, v in address.items()}
        data |= dict.fromkeys(data.keys() & {"payment_method", "email"}, "***")
        return data
    return None
