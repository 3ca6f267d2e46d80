"""Runs rules over rows already loaded, in order and with no I/O, and gathers what to write."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from saga_runtime.decision import Adjustment, AnyDecision, Call, State
from saga_runtime.engine.inputs import (
    CallResult,
    Deferral,
    Delivery,
    Input,
    Parking,
    Replay,
    Request,
    Resumption,
    Timeout,
)
from saga_runtime.envelope import Envelope, event_id
from saga_runtime.errors import describe
from saga_runtime.facts import Fact
from saga_runtime.rulebook import Rulebook

_NEVER = datetime.min.replace(tzinfo=UTC)
# Given an item and the trace context that it came in, gives the context for its effects.
Trace = Callable[[Input, str | None], str]

# It is stored, and replicas of every release compare it, so its words cannot change.
BEHIND_PARKED = "waits behind an earlier event of its order"


@dataclass(slots=True)
class Row[S: State]:
    """One order in one service, as of `version`; 0 if it is not stored yet."""

    state: S
    version: int = 0
    steps: set[str] = field(default_factory=set)
    call: Call | None = None
    call_version: int | None = None  # the version that opened the call; set by the write
    causation_id: str | None = None
    traceparent: str | None = None
    has_parked: bool = False
    has_deferred: bool = False
    size_bytes: int = 0
    created_at: datetime = _NEVER
    is_assumed: bool = False  # to be new, without a read; the write finds out

    @property
    def has_waiting_events(self) -> bool:
        return self.has_parked or self.has_deferred

    def awaits(self, result: CallResult) -> bool:
        is_same = self.call is result.call or self.call == result.call
        return is_same and self.call_version == result.call_version


@dataclass(slots=True)
class Change[S: State]:
    """What a row was before the batch, and which of its timers the batch has reset."""

    before: S
    call_changed: bool = False
    deadline_changed: bool = False
    deadline_s: float | None = None


class Batch[S: State]:
    """Changes `rows` and `available` in place, so they are spoilt if the write fails."""

    def __init__(
        self,
        rules: Rulebook[S],
        rows: dict[str, Row[S]],
        available: dict[str, int],
        trace: Trace | None = None,
    ) -> None:
        self._rules = rules
        self._available = available
        self._trace = trace
        self.rows = rows
        self.changes: dict[str, Change[S]] = {}
        self.steps: list[tuple[str, str]] = []
        self.outbox: list[Envelope] = []
        self.parked: list[Parking] = []
        self.deferred: list[Parking] = []
        self.actions: list[tuple[str, ...]] = []
        self.counters: dict[str, tuple[int, int]] = {}  # change in (held, total)
        self.adjusted: list[tuple[str, Mapping[str, int]]] = []  # each order's units, by counter
        self.superseded_steps: list[tuple[str, str]] = []
        self.duplicates = 0
        self.has_history = False  # whether any stored row was read, not taken from the cache
        # Set by the write.
        self.outbox_seqs: Sequence[int] = ()
        self.images: Sequence[str] = ()  # of rows, one for each event, though most are empty
        self.has_webhooks = False
        self.committed_at = _NEVER
        self.results: list[S | None] = []  # the state that each item left behind
        self.failures: dict[int, Exception] = {}  # by position, for whoever sent the item

    def apply(self, item: Input | Parking) -> None:
        if isinstance(item, Parking):
            self._park(item)
            self.results.append(None)
            return
        row = self.rows[item.order_id]
        if isinstance(item, Delivery):
            self._deliver(item, row)
        elif self._admit(item, row):
            decision = self._rules.decide(item.message, row.state, self._available)
            if isinstance(item, Request):
                item.had_effect = bool(decision.effects) or decision.state != row.state
            if not isinstance(item, Request) or item.had_effect:
                self._note(item, row)
                self._carry_out(decision, item, row)
        self.results.append(row.state)

    def sql_call(self, item: Input) -> Call | None:
        """The `Transaction` handler that this batch has called for, and must now run."""
        call, change = self.rows[item.order_id].call, self.changes.get(item.order_id)
        return call if call and call.in_transaction and change and change.call_changed else None

    def answer(self, item: Input, outcome: object) -> None:
        """Applies that handler's answer, as part of the item that was applied last."""
        row = self.rows[item.order_id]
        row.call = None
        self._carry_out(self._rules.decide(outcome, row.state, self._available), item, row)
        self.results[-1] = row.state

    def checkpoint(self, item: Input | Parking) -> Callable[[], None]:
        """Returns a function that takes back all that `item` goes on to do to the batch."""
        key = item.order_id or ""
        saved: dict[str, Any] = {
            name: part.copy() for name, part in vars(self).items() if isinstance(part, list | dict)
        }
        available = saved.pop("_available")
        if row := self.rows.get(key):
            saved["rows"][key] = replace(row, steps=set(row.steps))
        if key in self.changes:
            saved["changes"][key] = copy(self.changes[key])

        def take_back() -> None:
            vars(self).update(saved)
            self._available.update(available)

        return take_back

    def set_aside(self, item: Input | Parking, error: Exception) -> None:
        """In place of `apply`. A new event is deferred, and any other item fails with `error`."""
        if isinstance(item, Delivery) and not isinstance(item, Replay | Resumption):
            self._park(Deferral(item.order_id, item.record, describe(error)))
        else:
            self.failures[len(self.results)] = error
        self.results.append(None)

    def _deliver(self, item: Delivery, row: Row[S]) -> None:
        event, step = item.message, item.message.step
        if step in row.steps or (event.attempt and _is_superseded(event, row.steps)):
            self.duplicates += 1
        elif row.has_parked and not isinstance(item, Replay):
            self._park(Parking(item.order_id, item.record, BEHIND_PARKED))
        elif row.has_deferred and not isinstance(item, Replay | Resumption):
            self._park(Deferral(item.order_id, item.record, BEHIND_PARKED))
        else:
            decision = self._rules.decide(event, row.state, self._available)
            # An open row may have come from the cache, and only a write finds out if it was stale.
            if not (decision.effects or row.state.is_open or decision.state != row.state):
                return
            if event.attempt:  # a verdict can be repeated for months
                self._drop_earlier_repeats(item, row)
            row.steps.add(step)
            self.steps.append((item.order_id, step))
            row.causation_id = event_id(item.order_id, step)
            row.traceparent = item.traceparent or row.traceparent
            if self._trace:
                row.traceparent = self._trace(item, row.traceparent)
            self._carry_out(decision, item, row)

    def _admit(self, item: Request | CallResult | Timeout, row: Row[S]) -> bool:
        if isinstance(item, CallResult):
            change = self.changes.get(item.order_id)
            return row.awaits(item) and not (change and change.call_changed)
        if isinstance(item, Timeout):
            is_unchanged = row.version == item.version and item.order_id not in self.changes
            # A waiting event may be the very one that the deadline is for.
            return is_unchanged and not row.has_waiting_events
        return True

    def _note(self, item: Request | CallResult | Timeout, row: Row[S]) -> None:
        """Records that the item has had its turn, and is the cause of whatever follows."""
        if isinstance(item, CallResult):
            row.call = None
            self._change(row).call_changed = True
        elif isinstance(item, Request):
            row.causation_id = None
            row.traceparent = row.traceparent or item.traceparent
            if item.action:
                self.actions.append((item.order_id, *item.action))
        else:
            row.causation_id = None
            self._change(row).deadline_changed = True
        if self._trace:
            row.traceparent = self._trace(item, row.traceparent)

    def _drop_earlier_repeats(self, item: Delivery, row: Row[S]) -> None:
        for step in _repeats_of(item.message, row.steps):
            row.steps.remove(step)
            if (logged := (item.order_id, step)) in self.steps:  # earlier in this batch
                self.steps.remove(logged)
            else:
                self.superseded_steps.append(logged)

    def _carry_out(self, decision: AnyDecision[S], item: Input, row: Row[S]) -> None:
        change = self._change(row) if decision.state.exists else Change(row.state)
        row.state = decision.state
        if (size_bytes := item.size_bytes) > row.size_bytes:
            row.size_bytes = size_bytes
        for effect in decision.effects:
            if not isinstance(effect, Call):
                source = self._rules.service
                self.outbox.append(Envelope.of(effect, source, row.causation_id, row.traceparent))
            elif row.call is None:
                row.call, change.call_changed = effect, True
            else:
                raise RuntimeError(f"cannot call {effect} while {row.call} is unsettled")
        if decision.deadline_s is not None or not row.state.is_open:
            change.deadline_changed, change.deadline_s = True, decision.deadline_s
        if adjust := decision.adjust:
            for adjustment in adjust if isinstance(adjust, list) else [adjust]:
                self._adjust(adjustment)
                self.adjusted.append((item.order_id, adjustment.units))

    def _change(self, row: Row[S]) -> Change[S]:
        order_id = row.state.order_id
        if (change := self.changes.get(order_id)) is None:
            change = self.changes[order_id] = Change(row.state)
        return change

    def _adjust(self, adjustment: Adjustment) -> None:
        adjustment.add_to(self.counters)
        if freed := adjustment.total_sign - adjustment.held_sign:
            for key, units in adjustment.units.items():
                if key in self._available:
                    self._available[key] += freed * units

    def _park(self, parking: Parking) -> None:
        is_deferral = isinstance(parking, Deferral)
        (self.deferred if is_deferral else self.parked).append(parking)
        if row := self.rows.get(parking.order_id or ""):
            row.has_deferred |= is_deferral
            row.has_parked |= not is_deferral


def _is_superseded(event: Fact, steps: set[str]) -> bool:
    """Only the latest repeat of a step is logged, and it stands for the earlier ones."""
    return event.attempt <= max(_repeats_of(event, steps).values(), default=0)


def _repeats_of(event: Fact, steps: set[str]) -> dict[str, int]:
    """The logged repeats of a repeated event's step, with their attempts."""
    name = event.step.rpartition("#")[0]
    parts = {step: step.rpartition("#") for step in steps}
    return {step: int(n) for step, (its, _, n) in parts.items() if its == name and n.isdecimal()}
