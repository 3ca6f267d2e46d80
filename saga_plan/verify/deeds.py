"""The steps and undos that have really been done in one service, whatever its row says.

They are read from what handlers returned, and from what providers, clients and operators said.
"""

from enum import Enum
from typing import NamedTuple

from saga_plan.verify.course import Course
from saga_runtime.decision import Refusal
from saga_runtime.facts import Fact, Refused, Setback, Undo
from saga_runtime.protocol.rows import Performed


class Cause(Enum):
    """Something other than a step's refusal that can end a saga."""

    CANCELLED = "a client cancelled it"
    TIMED_OUT = "its deadline passed"
    GAVE_UP = "an operator gave up on an overdue hold"
    ABANDONED = "an operator abandoned it after the pivot"
    OWN = "a service's own rules, or a guest's veto"


class Deeds(NamedTuple):
    begun: frozenset[type[Fact]] = frozenset()
    done: tuple[type[Fact], ...] = ()  # oldest first
    refusals: frozenset[tuple[type[Fact], str]] = frozenset()  # until the pivot, with their reasons
    owed: type[Fact] | None = None  # it was refused, and must yet succeed
    posted: frozenset[tuple[type[Fact], str | None]] = (
        frozenset()
    )  # signals, and a refusal's reason
    causes: frozenset[Cause] = frozenset()
    has_asked: bool = False  # for the verdict, at an operator's word
    is_by_hand: bool = False

    def began(self, kind: type[Fact]) -> Deeds:
        return self._replace(begun=self.begun | {kind})

    def did(self, kind: type[Fact]) -> Deeds:
        owed = None if self.owed is kind else self.owed
        return self.began(kind)._replace(done=(*self.done, kind), owed=owed)

    def was_refused(self, course: Course, kind: type[Fact], reason: str) -> Deeds:
        if course.must_succeed(kind):
            return self.began(kind)._replace(owed=kind)
        return self.began(kind)._replace(refusals=self.refusals | {(kind, reason)})

    def because(self, cause: Cause) -> Deeds:
        return self._replace(causes=self.causes | {cause})


def reason_of(outcome: object) -> str | None:
    """None unless it is a refusal, of any kind."""
    outcome = outcome.fact if isinstance(outcome, Performed) else outcome
    if isinstance(outcome, Refusal | Refused):
        return outcome.reason
    is_refusal = isinstance(outcome, Setback) and not isinstance(outcome, Undo)
    return outcome.unwinding.reason if isinstance(outcome, Setback) and is_refusal else None
