"""One message's turn in one service, through the production `Batch`, with nothing shared."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from saga_runtime.decision import Available, Call, DeadlinePassed
from saga_runtime.engine.batch import Batch, Row
from saga_runtime.engine.inputs import CallResult, Delivery, Input, RawRecord, Request, Timeout
from saga_runtime.engine.stored import through_storage
from saga_runtime.envelope import Envelope
from saga_runtime.facts import Fact
from saga_runtime.rulebook import Rulebook

_NO_RECORD = RawRecord("", 0, 0, None, None, ())


@dataclass(frozen=True)
class Answer:
    """A provider's outcome for the open call."""

    outcome: object


@dataclass(frozen=True)
class Turn:
    row: Row[Any]
    published: tuple[Fact, ...]  # as a reader gets them, after a trip through JSON
    called: Call | None
    counters: Mapping[str, tuple[int, int]]  # the change in (held, total)
    resets_deadline: bool
    deadline_s: float | None

    @property
    def effects(self) -> tuple[Fact | Call, ...]:
        return (*self.published, self.called) if self.called else self.published


# Given a counter's name, its free units, or None if there is no such counter.
LookUp = Callable[[str], int | None]


class _Counters(dict[str, int]):
    """Those that the rule declares are read first. Any other is read when a handler asks for it."""

    def __init__(self, look_up: LookUp, declared: Iterable[str]) -> None:
        self._look_up = look_up
        for name in declared:
            self.get(name)

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self and (free := self._look_up(name)) is not None:
            self[name] = free
        return super().get(name, default)


def take_turn(
    rules: Rulebook[Any], row: Row[Any], message: object, available: Available | LookUp
) -> Turn:
    order_id = row.state.order_id
    # Any turn may fall to another replica, which knows only what was stored.
    row = replace(through_storage(rules, row), steps=set(row.steps))
    item: Input
    match message:
        case Fact():
            item = Delivery(order_id, message, _NO_RECORD)
        case DeadlinePassed():
            item = Timeout(order_id, row.version, message)
        case Answer(outcome):
            if row.call is None:
                raise ValueError(f"{rules.service} has no call open for {order_id}")
            item = CallResult(order_id, outcome, row.call)
        case _:
            item = Request(order_id, message)
    if callable(available):
        counters: dict[str, int] = _Counters(available, rules.counters_for(item.message))
    else:
        counters = dict(available)
    batch = Batch(rules, {order_id: row}, counters)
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


def _as_read(sent: Envelope, rules: Rulebook[Any]) -> Fact:
    """Its type is found among those that the rules declare."""
    declared = (kind for rule in rules.rules.values() for kind in rule.effects)
    own = (kind for kind in declared if kind.__name__ == sent.type and issubclass(kind, Fact))
    if not (kind := next(own, None)):
        raise TypeError(f"{rules.service} publishes {sent.type}, which none of its rules declares")
    return kind.model_validate_json(sent.payload)
