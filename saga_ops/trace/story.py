"""An order's events and its present state, as data."""

from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from events import Line, Undo, Unwinding
from events.registry import EVENT_TYPES
from saga_ops.diagnosis.evidence import Databases, Evidence, gather_evidence
from saga_ops.diagnosis.explaining import Money, Surroundings, Waiting, explain, where_the_money_is
from saga_ops.diagnosis.owing import debts
from saga_ops.diagnosis.vitals import Vitals, take_vitals
from saga_ops.trace.footprints import find_footprints
from saga_ops.trace.log import RECORDS_PAST_END, Found, Located, Span, find_records
from saga_runtime import envelope
from saga_runtime.errors import OutageError, UserError
from saga_runtime.kafka.clients import Kafka
from saga_runtime.settings import SERVICES, Environment
from saga_runtime.values import is_saga_id, printable

COMPENSATIONS = frozenset(name for name, kind in EVENT_TYPES.items() if issubclass(kind, Undo))
_MAX_READS = 3
_MODELS: list[type[BaseModel]] = [*EVENT_TYPES.values(), Line, Unwinding]
_FIELDS = {name for model in _MODELS for name in model.model_fields}
_HARMLESS = (_FIELDS | {"country"}) - {"ship_to", "email", "payment_method"}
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
    amount_minor: int | None = None
    currency: str | None = None
    money: Money = "none"
    waiting: Waiting | None = None  # None once the saga has ended
    events: list[TracedEvent] = []
    notes: list[str] = []


class NoSuchOrderError(UserError):
    pass


async def trace_order(env: Environment, order_id: str) -> Trace:
    with closing(Databases(env)) as databases:
        return await tell(env, databases, order_id)


async def tell(
    env: Environment,
    databases: Databases,
    order_id: str,
    known: tuple[dict[str, Vitals], str | None] | None = None,
    whole: bool = False,
) -> Trace:
    """Any one of the databases, the services or Kafka may be away. `known` saves taking vitals."""
    if not is_saga_id(order_id):
        raise NoSuchOrderError(f"there is no order {printable(order_id)}")
    for _ in range(_MAX_READS):
        trace, evidence, unreadable = await _read(env, databases, order_id, whole)
        if trace.saga != "RUNNING" or not await _has_moved(databases, evidence):
            break
    if not trace.events and not evidence.rows:
        raise NoSuchOrderError(f"there is no order {printable(order_id)}")

    _add_events(evidence, trace.events)
    trace.money = where_the_money_is(evidence)
    is_open = trace.saga == "RUNNING" if trace.saga else debts(evidence.steps, evidence.approvers)
    if is_open:
        vitals, kafka_trouble = known or await take_vitals(env, [*SERVICES, *evidence.approvers])
        trace.waiting = explain(evidence, Surroundings(vitals, kafka_trouble, unreadable))
    return trace


async def _read(
    env: Environment, databases: Databases, order_id: str, whole: bool
) -> tuple[Trace, Evidence, dict[str, str]]:
    [evidence], unreadable = await gather_evidence(databases, [order_id])
    trace = Trace(order_id=order_id, notes=list(dict.fromkeys(unreadable.values())))
    if order := evidence.rows.get("order"):
        trace.status, trace.saga = order["status"], order["saga"]
        trace.amount_minor, trace.currency = order["amount_minor"], order["currency"]
    elif "order" not in unreadable:
        trace.notes.append("The order service has no such order.")
    deployment = await _deployment(databases, unreadable)
    span = replace(_span(evidence, unreadable), deployment=deployment)
    try:
        if whole:
            found = await find_records(
                Kafka(env), order_id, Span(span.start, deployment=deployment)
            )
        else:
            found = await _follow_footprints(Kafka(env), databases, evidence, span)
        _add_records(trace, found, evidence.steps)
    except OutageError as outage:
        if not evidence.rows:
            raise
        trace.notes.append(f"Its events cannot be read: {outage}")
    return trace, evidence, unreadable


async def _deployment(databases: Databases, unreadable: Collection[str]) -> str | None:
    for service in SERVICES:
        if service not in unreadable:
            with suppress(OutageError):
                [(deployment,)] = await databases.fetch(service, "SELECT id FROM saga_deployment")
                return str(deployment)
    return None


async def _has_moved(databases: Databases, evidence: Evidence) -> bool:
    """The topic is read after the order's row, and would then contradict it."""
    changed = "SELECT FROM orders WHERE order_id = $1 AND updated_at <> $2"
    read_at = evidence.rows["order"]["updated_at"]
    with suppress(OutageError):
        return bool(await databases.fetch("order", changed, evidence.order_id, read_at))
    return False


def _span(evidence: Evidence, unreadable: Collection[str]) -> Span:
    if order := evidence.rows.get("order"):
        is_running = order["saga"] == "RUNNING"
        # An order that is stuck has had no event since its rows last changed, or very few.
        changed_at = max(row["updated_at"] for row in evidence.rows.values())
        return Span(order["created_at"], None if is_running and unreadable else changed_at)
    return Span(only_recent="order" not in unreadable and not evidence.rows)


async def _follow_footprints(
    kafka: Kafka, databases: Databases, evidence: Evidence, span: Span
) -> Found:
    """The short cut counts only if it finds every event that the databases know of."""
    moments, event_ids = await find_footprints(databases, evidence)
    if moments and not span.end:
        moments.append(datetime.now(UTC))
    found = await find_records(kafka, evidence.order_id, replace(span, moments=sorted(moments)))
    if found.passed_over and event_ids - found.event_ids:
        return await find_records(kafka, evidence.order_id, span)
    return found


def _add_records(trace: Trace, found: Found, steps: Collection[str]) -> None:
    seen: set[str] = set()
    for record in found.records:
        trace.events.append(event := _traced(record, seen))
        seen.add(event.id)
    if trace.status and not found.has_start and (found.records or trace.saga != "RUNNING"):
        trace.notes.append("Some or all of its events have aged out of the topic.")
    unseen = {step.rpartition(".")[2] for step in steps} - {event.type for event in trace.events}
    if found.is_blocked:
        trace.notes.append("Reading stopped at a Kafka transaction that is still open.")
    if found.is_cut_short and (unseen or trace.saga in (None, "RUNNING")):
        trace.notes.append(f"Reading stopped {RECORDS_PAST_END:,} records after its last change.")
    if found.passed_over:
        trace.notes.append(
            f"{found.passed_over:,} records, from times when it stood still, were not read."
            " `saga trace --whole` looks for duplicates and other services' events among them."
        )


def _add_events(evidence: Evidence, events: list[TracedEvent]) -> None:
    """The topic has the exact times, and stands in for a database that is away."""
    for event in reversed(events):
        data = event.data or {}
        signer = f"{data['participant']}." if "participant" in data else ""
        evidence.steps[signer + event.type] = event.time
        if event.type == "OrderCreated" and not evidence.approvers:
            named = data.get("approvers")
            evidence.approvers = list(map(str, named)) if isinstance(named, list) else ()
    # An outbox row lingers for a moment after the broker has taken it.
    sent = {event.id for event in events}
    for rows in evidence.unsent.values():
        rows[:] = [row for row in rows if row["event_id"] not in sent]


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
    """An event's fields, with values only for those known to be harmless: any may be malformed."""
    with suppress(ValidationError):
        return {name: _masked(name, field) for name, field in _json_object(value or b"").items()}
    return None


def _masked(name: str, value: object) -> object:
    if isinstance(value, dict):
        return {inner: _masked(inner, field) for inner, field in value.items()}
    if isinstance(value, list):
        return [_masked(name, item) for item in value]
    return value if name in _HARMLESS else "***"
