"""One service's part in one saga, and a move from one part to another."""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

from saga_plan.verify.deeds import Deeds
from saga_plan.verify.ledger import Keys, Ledger, keys_after
from saga_plan.verify.watching import Run
from saga_runtime.decision import Available, Call, DeadlinePassed, Role
from saga_runtime.engine.batch import Row
from saga_runtime.facts import Fact
from saga_runtime.protocol.base import Member
from saga_runtime.protocol.steps import Step
from saga_runtime.rulebook import Rulebook
from saga_testing.turn import Answer, Turn

PLENTY = 10**12  # units of a counter


class Fault(IntEnum):
    """What has to go wrong for a move to happen."""

    NONE = 0
    REFUSAL = 1  # any answer but success, or a counter that is running out
    OTHER = 2


@dataclass(eq=False)
class Part:
    book: Rulebook[Any]
    member: Member[Any] | None  # None for a guest
    row: Row[Any]
    deadline_s: float | None = None
    ledger: Ledger = field(default_factory=Ledger)
    deeds: Deeds = field(default_factory=Deeds)
    mishaps: int = 0
    votes: frozenset[type[Fact]] = frozenset()  # the optional facts that it has published
    # From the first history that led here. Telling such histories apart would multiply the states.
    keys: Keys = field(default_factory=dict)
    heard_of: frozenset[type[Fact]] = frozenset()
    said: frozenset[str] = frozenset()  # the `step` of each fact that it has published
    # Filled in by `Parts`.
    contents: tuple[object, ...] = ()  # all that a rule or a provider can see of it
    present: int = 0  # the same for parts that differ only in their history
    standing: list[Step] = field(default_factory=list)  # done, and not undone
    to_undo: list[Step] = field(default_factory=list)  # those that a failed saga must not leave
    trying: type[Fact] | None = None  # the step or the undo of its open call
    own_moves: list[Move] | None = None
    deliveries: dict[int, list[Move]] = field(default_factory=dict)

    @property
    def service(self) -> str:
        return self.book.service

    @property
    def is_guest(self) -> bool:
        return self.member is None

    @cached_property
    def holds(self) -> str:
        """What it must yet use or give back, in words."""
        calls = sorted(call.__name__ for call in self.ledger.standing if call.role is Role.HOLD)
        things = calls + (["its units"] if self.ledger.held else [])
        return ", ".join(things or [step.name for step in self.to_undo])

    @cached_property
    def tried(self) -> set[type[Call]]:
        """The calls that have succeeded, or may yet."""
        return {*self.ledger.done, *([type(self.row.call)] if self.row.call else [])}

    @cached_property
    def repeats(self) -> frozenset[str]:
        """The steps of repeated events, which are never pruned from the step log."""
        return frozenset(step for step in self.row.steps if "#" in step)


@dataclass(eq=False, slots=True)
class Move:
    before: Part
    after: Part
    message: object
    available: Available  # what its counters had free, if that made a difference
    fault: Fault = Fault.NONE
    turn: Turn | None = None
    runs: tuple[Run, ...] = ()  # of plain handlers
    error: str | None = None  # in place of a turn
    sends: int = 0  # a bit for each delivery that it causes
    is_mishap: bool = False
    is_idle: bool = False  # it changes nothing
    is_early: bool = False  # a signal that is kept, for a step that has not been reached

    @property
    def trigger(self) -> type:
        return type(self.message.outcome if isinstance(self.message, Answer) else self.message)

    @property
    def keys(self) -> Keys:
        """Those that the provider has answered for good, once this move is made."""
        if (call := self.before.row.call) and isinstance(self.message, Answer):
            return keys_after(self.before.keys, call, self.message.outcome)
        return self.before.keys

    @property
    def published(self) -> tuple[Fact, ...]:
        return self.turn.published if self.turn else ()

    @property
    def effects(self) -> tuple[object, ...]:
        return self.turn.effects if self.turn else ()


def is_reminder(message: object) -> bool:
    """An orchestrated saga's timer, before its time is up."""
    return isinstance(message, DeadlinePassed) and message.age_s < float("inf")


def is_idle(before: Row[Any], turn: Turn) -> bool:
    effects = turn.effects or turn.counters or turn.deadline_s
    return not effects and turn.row.state == before.state
