"""One message's turn in one service, through the production `Batch`, with nothing shared."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from events import Event
from events.registry import EVENT_TYPES
from saga_runtime.decision import Available, Call, DeadlinePassed
from saga_runtime.engine.batch import Batch, Row
from saga_runtime.engine.inputs import CallResult, Delivery, Input, RawRecord, Request, Timeout
from saga_runtime.engine.stored import through_storage
from saga_runtime.envelope import Envelope
from saga_runtime.rulebook import Rulebook

_NO_RECORD = RawRecord("", 0, 0, None, None, ())


@dataclass(frozen=True)
class Answer:
    """A provider's outcome for the open call."""

    outcome: object


@dataclass(frozen=True)
class Turn:
    row: Row[Any]
    published: tuple[Event, ...]  # as a reader gets them, after a trip through JSON
    called: Call | None
    counters: Mapping[str, tuple[int, int]]  # the change in (held, total)
    resets_deadline: bool
    deadline_s: float | None

    @property
    def effects(self) -> tuple[Event | Call, ...]:
        return (*self.published, self.called) if self.called else self.published


def take_turn(rules: Rulebook[Any], row: Row[Any], message: object, available: Available) -> Turn:
    order_id = row.state.order_id
    # Any turn may fall to another replica, which knows only what was stored.
    row = replace(through_storage(rules, row), steps=set(row.steps))
    item: Input
    match message:
        case Event():
            item = Delivery(order_id, message, _NO_RECORD)
        case DeadlinePassed():
            item = Timeout(order_id, row.version)
        case Answer(outcome):
            if row.call is None:
                raise ValueError(f"{rules.service} has no call open for {order_id}")
            item = CallResult(order_id, outcome, row.call)
        case _:
            item = Request(order_id, message)
    batch = Batch(rules, {order_id: row}, dict(available))
    batch.apply(item)
    change = batch.changes.get(order_id)
    return Turn(
        row,
        tuple(_as_read(sent, rules) for sent in batch.outbox),
        row.call if change and change.call_changed else None,
        batch.counters,
        bool(change and change.deadline_changed),
        change.deadline_s if change else None,
    )


def _as_read(sent: Envelope, rules: Rulebook[Any]) -> Event:
    """An event of a user's own is known from the signatures of the rules that publish it."""
    declared = (kind for rule in rules.rules.values() for kind in rule.effects)
    own = (kind for kind in declared if issubclass(kind, Event) and kind.__name__ == sent.type)
    if not (kind := next(own, EVENT_TYPES.get(sent.type))):
        raise TypeError(f"{rules.service} publishes {sent.type}, which none of its rules declares")
    return kind.model_validate_json(sent.payload)
