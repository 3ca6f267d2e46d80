"""What a participant must have heard before it takes a step, and before it undoes one."""

from collections.abc import Iterator

from saga_runtime.facts import Fact, Setback
from saga_runtime.protocol.base import Member, Turn
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.position import Positions
from saga_runtime.protocol.route import Leg, Route
from saga_runtime.protocol.rows import PartRow
from saga_runtime.protocol.steps import snake_case
from saga_runtime.values import Unwinding


class Listening[R: PartRow](Positions[R]):
    def __init__(self, plan: Plan, service: str) -> None:
        super().__init__(plan, service)
        self._needs: dict[Leg, tuple[str, ...]] = {}

    def _find_needs(self, route: Route, leg: Leg) -> tuple[str, ...]:
        self._needs[leg] = tuple(kind.__name__ for kind in self._needed_facts(route, leg))
        return self._needs[leg]

    def _needed_facts(self, route: Route, leg: Leg) -> list[type[Fact]]:
        """Others' facts that must have come: its triggers, and what its handlers take."""
        kinds = {*leg.triggers, *self._taken_facts(route, leg)}
        kinds |= set() if leg.previous else {route.plan.opening}
        kinds -= {own.step.fact for own in route.legs_of[self.service]}
        if leg.previous:
            kinds.discard(route.plan.opening)
        if leg.is_after_pivot and not (leg.previous and leg.previous.is_after_pivot):
            kinds.add(route.plan.facts.confirmed)
        return sorted(kinds, key=lambda kind: kind.__name__)

    def _taken_facts(self, route: Route, leg: Leg) -> Iterator[type[Fact]]:
        earlier = {each.step.fact for each in route.legs if each.stage < leg.stage}
        for kind in filter(None, (leg.step.fact, leg.step.undone)):
            if handler := self.plan.handler_for(kind, route.plan):
                yield from (taken.kind for taken in handler.facts if taken.kind in earlier)

    def _reason_to_undo(self, turn: Turn[R], leg: Leg) -> Unwinding | None:
        """Set once it is this leg's turn to be undone. The first leg's turn is also the last."""
        row = turn.row
        if row.unwinding or not (row.facts or turn.has_setback):
            return row.unwinding
        if why := self._story_for(turn, turn.route.legs_of[self.service][0]):
            turn.change(unwinding=why)
            return why
        return self._story_for(turn, leg)

    def _story_for(self, turn: Turn[R], leg: Leg) -> Unwinding | None:
        """Once it is called off, or every step of the next stage has closed."""
        if why := self._calling_off(turn, leg):
            return why
        for labels in leg.next_closings:
            if not (closing := self._first_heard(turn, labels)):
                return None
            if isinstance(closing, Setback):
                why = why.then(*closing.unwinding.undone) if why else closing.unwinding
        return why

    def _calling_off(self, turn: Turn[R], leg: Leg) -> Unwinding | None:
        """By the refusal of a step beside it, or by a command."""
        cause = self._first_heard(turn, leg.called_off_by)
        return cause.unwinding if isinstance(cause, Setback) else None

    def _first_heard(self, turn: Turn[R], labels: tuple[str, ...]) -> Fact | None:
        """Any one of these facts, whether it has just come, has just been said, or is on record."""
        for fact in (turn.message, *turn.effects) if labels else ():
            if isinstance(fact, Fact) and fact.saga_label in labels:
                return fact
        for label in labels if turn.row.facts else ():
            if self.knows(turn.row, label):
                return Member.recall(self, turn.row, turn.route.closing_kinds[label], label)
        return None

    def _with_own_undos(self, turn: Turn[R], why: Unwinding) -> Unwinding:
        """A story that came with a verdict may be older than these."""
        if not turn.row.facts:
            return why
        undos = (leg.step.undone for leg in reversed(turn.route.legs_of[self.service]))
        names = (undo.__name__ for undo in undos if undo)
        return why.then(*(snake_case(name) for name in names if self.knows(turn.row, name)))

    def _is_replaced(self, row: R, leg: Leg) -> bool:
        later = leg.following
        if not (row.facts and later and later.step.undone and leg.is_replaceable):
            return False
        return self.knows(row, later.step.undone.__name__) or self._is_replaced(row, later)
