"""A record on the topic as a trace shows it: named, marked, and with its secrets masked."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from saga_ops.diagnosis.evidence import Evidence
from saga_ops.plans import PlanView
from saga_ops.trace.log import Located
from saga_runtime import envelope
from saga_runtime.facts import RUNTIME_FIELDS, Fact, Setback, Undo, Verdict
from saga_runtime.masking import MASK, masked
from saga_runtime.protocol.commands import Command

_MAX_VALUE_LENGTH = 60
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
    key_facts: str = Field(exclude=True)
    mark: str = Field(exclude=True)


def traced(record: Located, saga: Evidence, seen_ids: Collection[str]) -> TracedEvent:
    def text(name: str) -> str:
        return (envelope.header(record.headers, name) or b"").decode(errors="backslashreplace")

    event_id, name = text(envelope.ID), text(envelope.TYPE)
    kind = saga.view.kinds.get(name)
    data, mark = masked_value(kind, record.value), mark_of(saga.view, name)
    is_duplicate = bool(event_id) and event_id in seen_ids
    return TracedEvent(
        time=datetime.fromtimestamp(record.timestamp / 1000, UTC),
        service=text(envelope.SOURCE),
        type=name,
        id=event_id,
        causation_id=text(envelope.CAUSATION_ID) or None,
        partition=record.partition,
        offset=record.offset,
        compensation=mark == "compensation",
        duplicate=is_duplicate,
        data=data,
        key_facts="duplicate" if is_duplicate else ", ".join(_key_facts(saga, name, data)),
        mark=mark,
    )


def masked_value(kind: type[Fact] | None, value: bytes | None) -> dict[str, Any] | None:
    """An event's fields. Of an unknown type, only those that the runtime fills in have values."""
    with suppress(ValidationError):
        return dict(masked(kind or Fact, _json_object(value or b"")))
    return None


def mark_of(view: PlanView, event_type: str) -> str:
    """One of "command", "compensation", "refusal", "pivot" and "irreversible", or else empty."""
    if (kind := view.kinds.get(event_type)) and issubclass(kind, Undo):
        return "compensation"
    if kind and issubclass(kind, Command):
        return "command"
    for version in view.plan.versions:
        for step in version.steps:
            if step.name == event_type and step is version.pivot:
                return "pivot"
            if step.name == event_type:
                return "irreversible" * (step in version.steps_after_pivot and not step.undone)
            if step.skipped is kind:
                return ""
    return "refusal" if kind and issubclass(kind, Setback) else ""


def _key_facts(saga: Evidence, event_type: str, data: Mapping[str, Any] | None) -> Iterator[str]:
    if data is None:
        yield "not a JSON object"
        return
    with suppress(KeyError, TypeError, ArithmeticError, ValueError):  # malformed: see --json
        if data.get("attempt"):
            yield f"repeat {data['attempt']}"
        own = saga.hooks.key_facts(event_type, data)
        yield from _fields(saga.view, event_type, data) if own is None else own


def _fields(view: PlanView, event_type: str, data: Mapping[str, Any]) -> Iterator[str]:
    kind, mark = view.kinds.get(event_type), mark_of(view, event_type)
    if mark == "command":  # its name says it all
        return
    gives_cause = kind and "unwinding" in data and (mark == "refusal" or issubclass(kind, Verdict))
    said = {*RUNTIME_FIELDS, f"{view.noun}_id", *(["reason"] if gives_cause else [])}
    if gives_cause:
        yield str(data["unwinding"]["reason"])
    for name, value in data.items():
        if name not in said and value is not None:
            shown = MASK if value == MASK else json.dumps(value, ensure_ascii=False)
            is_long = len(shown) > _MAX_VALUE_LENGTH
            yield f"{name}={shown[:_MAX_VALUE_LENGTH]}{'…' * is_long}"
