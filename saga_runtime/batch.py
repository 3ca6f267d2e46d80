"""Runs rules over rows already loaded, in order and with no I/O, and gathers what to write."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Generic

from events.envelope import Envelope, event_id
from saga_runtime.decision import Adjustment, AnyDecision, Call, S
from saga_runtime.inputs import CallResult, Delivery, Input, Parking, Replay, Request, Timeout
from saga_runtime.rulebook import Rulebook

_NEVER = datetime.min.replace(tzinfo=UTC)
# Given an item and the trace context that it came in, gives the context for its effects.
Trace = Callable[[Input, str | None], str]

BEHIND_PARKED = "waits behind an earlier event of its order"


@dataclass(slots=True)
class Row(Generic[S]):
    """One order in one service, as of `version`; 0 if it is not stored yet."""

    state: S
    version: int = 0
    steps: set[str] = field(default_factory=set)
    call: Call | None = None
    call_version: int | None = None  # the version that opened the call; set by the write
    causation_id: str | None = None
    traceparent: str | None = None
    has_parked: bool = False
    size_bytes: int = 0
    created_at: datetime = _NEVER
    is_assumed: bool = False  # to be new, without a read; the write finds out

    def awaits(self, result: CallResult) -> bool:
        return self.call == result.call and self.call_version == result.call_version


@dataclass(slots=True)
class Change(Generic[S]):
    """What a row was before the batch, and which of its timers the batch has reset."""

    before: S
    call_changed: bool = False
    deadline_changed: bool = False
    deadline_s: float | None = None


class Batch(Generic[S]):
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
        self.actions: list[tuple[str, ...]] = []
        self.counters: dict[str, tuple[int, int]] = {}  # change in (held, total)
        self.duplicates = 0
        self.has_history = (
            False  # whether any stored row was read, rather than taken from the cache
        )
        # Set by the write.
        self.outbox_seqs: Sequence[int] = ()
        self.committed_at = _NEVER
        self.results: list[S | None] = []  # the state that each item left behind

    def apply(self, item: Input | Parking) -> None:
        if isinstance(item, Parking):
            self._park(item)
            self.results.append(None)
            return
        row = self.rows[item.order_id]
        if self._admit(item, row):
            decision = self._rules.decide(item.message, row.state, self._available)
            if self._needs_write(item, row, decision):
                self._note(item, row)
                self._carry_out(decision, item, row)
        self.results.append(row.state)

    def _admit(self, item: Input, row: Row[S]) -> bool:
        match item:
            case Delivery() if item.message.step in row.steps:
                self.duplicates += 1
                return False
            case Delivery() if row.has_parked and not isinstance(item, Replay):
                self._park(Parking(item.order_id, item.record, BEHIND_PARKED))
                return False
            case CallResult():
                change = self.changes.get(item.order_id)
                return row.awaits(item) and not (change and change.call_changed)
            case Timeout():
                return row.version == item.version and item.order_id not in self.changes
        return True

    def _needs_write(self, item: Input, row: Row[S], decision: AnyDecision[S]) -> bool:
        if isinstance(item, Request):
            item.had_effect = bool(decision.effects) or decision.state != row.state
            return item.had_effect
        # An open row may have come from the cache, and only a write finds out if it was stale.
        if row.state.is_open or not isinstance(item, Delivery):
            return True
        return bool(decision.effects) or decision.state != row.state

    def _note(self, item: Input, row: Row[S]) -> None:
        """Records that the item has had its turn, and is the cause of whatever follows."""
        match item:
            case Delivery():
                row.steps.add(step := item.message.step)
                self.steps.append((item.order_id, step))
                row.causation_id = event_id(item.message)
                row.traceparent = item.traceparent or row.traceparent
            case Request():
                row.causation_id = None
                row.traceparent = row.traceparent or item.traceparent
                if item.action:
                    self.actions.append((item.order_id, *item.action))
            case CallResult():
                row.call = None
                self._change(row).call_changed = True
            case Timeout():
                row.causation_id = None
                self._change(row).deadline_changed = True
        if self._trace:
            row.traceparent = self._trace(item, row.traceparent)

    def _carry_out(self, decision: AnyDecision[S], item: Input, row: Row[S]) -> None:
        change = self._change(row)
        row.state = decision.state
        row.size_bytes = max(row.size_bytes, item.size_bytes)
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
        if decision.adjust:
            self._adjust(decision.adjust)

    def _change(self, row: Row[S]) -> Change[S]:
        order_id = row.state.order_id
        if order_id not in self.changes:
            self.changes[order_id] = Change(row.state)
        return self.changes[order_id]

    def _adjust(self, adjustment: Adjustment) -> None:
        counts, held_sign, total_sign = adjustment
        for key, units in counts.items():
            held, total = self.counters.get(key, (0, 0))
            self.counters[key] = (held + held_sign * units, total + total_sign * units)
            if key in self._available:
                self._available[key] += (total_sign - held_sign) * units

    def _park(self, parking: Parking) -> None:
        self.parked.append(parking)
        if parking.order_id in self.rows:
            self.rows[parking.order_id].has_parked = True
