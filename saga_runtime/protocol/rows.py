"""What a service stores of one saga, and the requests that clients make of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from saga_runtime.decision import Refusal, State
from saga_runtime.facts import Driver, Fact, Terms
from saga_runtime.values import Unwinding


@dataclass(frozen=True, kw_only=True)
class PlanRow(State):
    terms: Terms | None = None
    # The facts that it needs later, as JSON text by label: jsonb cannot hold every string.
    facts: Mapping[str, str] | None = None
    unwinding: Unwinding | None = None


class Phase(StrEnum):
    """How far a service is with the step that it has reached."""

    NEW = "NEW"  # it has reached none
    DOING = "DOING"
    DONE = "DONE"
    REFUSED = "REFUSED"
    FAILED = "FAILED"  # refused after the pivot, so escalated and tried again
    UNDOING = "UNDOING"
    UNDO_FAILED = "UNDO_FAILED"
    UNDONE = "UNDONE"
    SKIPPED = "SKIPPED"  # it left nothing to undo; this also blocks a step whose undo came first


@dataclass(frozen=True, kw_only=True)
class PartRow(PlanRow):
    """A participant's. Once `unwinding` is set, it undoes all that it has done or is doing."""

    status: str = Phase.NEW.value  # otherwise a step and a phase, as in "SeatHeld DONE"


@dataclass(frozen=True, kw_only=True)
class Progress(PartRow):
    """The row of a participant that has no table of its own shape."""

    refusals: int = 0  # each makes the next try a new request, under a new key
    is_running: bool = False
    is_done_by_hand: bool = False

    @property
    def is_open(self) -> bool:
        return self.is_running


UNREDONE = "after a restore, its SQL could not be done again"  # how such an escalation begins


def is_unredone(escalation: str | None) -> bool:
    return (escalation or "").startswith(UNREDONE)


ERASED = "erased"  # the fingerprint of a saga whose secrets are gone


class Status(StrEnum):
    PENDING = "PENDING"
    CONFIRMED = "CONFIRMED"
    CANCELLED = "CANCELLED"


class Saga(StrEnum):
    RUNNING = "RUNNING"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    ABANDONED = "ABANDONED"


@dataclass(frozen=True, kw_only=True)
class SagaRow(PlanRow):
    """The row in the plan's own service, which judges every race."""

    status: Status | None = None  # until it is started
    saga: Saga = Saga.RUNNING
    fingerprint: str = ""
    timeout_s: float = 0
    awaiting: tuple[str, ...] = ()  # the participants that have not closed
    repeats: int = 0
    history: tuple[str, ...] | None = None  # its log of steps, under orchestration

    @property
    def exists(self) -> bool:
        return self.status is not None

    @property
    def is_open(self) -> bool:
        return self.saga is Saga.RUNNING

    @property
    def is_abandoned(self) -> bool:
        return self.status is Status.CONFIRMED and self.unwinding is not None


@dataclass(frozen=True)
class Start:
    comes_first: ClassVar[bool] = True

    opening: Fact
    fingerprint: str  # of the request, to tell a retry from another saga with the same id
    size_bytes: int = 0
    has_room: bool = True  # without room, a retry is still answered
    driver: Driver = "choreography"


@dataclass(frozen=True)
class Cancel:
    pass


@dataclass(frozen=True)
class Signal:
    """What was posted for a step with `signal=True`: its fact, or a refusal."""

    step: str
    outcome: Fact | Refusal


@dataclass(frozen=True, slots=True)
class Performed:
    """A handler's final answer, unless that was a plain `Refusal`."""

    fact: Fact
