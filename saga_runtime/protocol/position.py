"""Where a participant stands in one saga, and how its row records that."""

from collections.abc import Mapping
from typing import Any, ClassVar

from saga_runtime.decision import Call
from saga_runtime.facts import Fact, Setback
from saga_runtime.protocol.base import Member, Turn
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.route import Leg, Route
from saga_runtime.protocol.rows import PartRow, Phase, Progress
from saga_runtime.protocol.steps import Step

Position = tuple[Leg, Phase]  # with `Phase.NEW`, the service's first leg

UNDER_WAY = frozenset({Phase.DOING, Phase.UNDOING, Phase.UNDO_FAILED})


class Positions[R: PartRow](Member[R]):
    """A service takes its own steps one at a time, so one step and one phase say it all.

    A service with a table of its own shape overrides the public attributes and methods here.
    """

    row_type: ClassVar[type[Any]] = Progress
    imaged: ClassVar[tuple[str, ...]] = (
        "status",
        "refusals",
        "is_running",
        "is_done_by_hand",
        "unwinding",
        "escalation",
    )
    # Its own names for the positions. Of several for one position, the first is written.
    statuses: ClassVar[Mapping[Any, tuple[type[Fact] | None, Phase]]] = {}
    # Its own `Call` classes, in place of handlers, by the fact that each leads to.
    own_calls: ClassVar[Mapping[type[Fact], type[Call]]] = {}
    refusals_field: ClassVar[str] = "refusals"

    def __init__(self, plan: Plan, service: str) -> None:
        super().__init__(plan, service)
        self.table = self.table or f"{plan.name}_steps"
        self._own_steps = [s for v in plan.versions for s in v.steps if s.service == service]
        self._own_kinds = {
            k for s in self._own_steps for k in (s.fact, s.refused, s.undone, s.skipped)
        }
        named = {
            f"{step.name} {phase}": (step.fact, phase)
            for step in self._own_steps
            for phase in Phase
        }
        places = self.statuses or {Phase.NEW.value: (None, Phase.NEW), **named}
        self._places = {s: (kind and kind.__name__, phase) for s, (kind, phase) in places.items()}
        self._positions: dict[tuple[Route, str], Position] = {}
        self._statuses = {place: status for status, place in reversed(self._places.items())}

    def position(self, row: R, route: Route) -> Position:
        if not (position := self._positions.get((route, row.status))):
            (name, phase), legs = self._places[row.status], route.legs_of[self.service]
            position = next((leg for leg in legs if leg.name == name), legs[0]), phase
            self._positions[route, row.status] = position
        return position

    def move(self, turn: Turn[R], leg: Leg, phase: Phase) -> None:
        turn.change(status=self._statuses[leg.name, phase])

    def own_fact[F: Fact](self, turn: Turn[R], kind: type[F], **fields: Any) -> F:
        """One that it has published, or that needs nothing from a handler."""
        if known := Member.recall(self, turn.row, kind):
            return self._stamped(turn, known, **fields)
        if not issubclass(kind, Setback):
            fields.pop("unwinding", None)
        return self._new(turn, kind, **fields)

    def is_closed(self, turn: Turn[R]) -> bool:
        """Whether it has said that it holds nothing that it can give back, and never will."""
        return self._last_word(turn) is not None

    def is_abandoning(self, row: R) -> bool:
        """Whether an operator gave up here. It then undoes its own steps, and says so once."""
        return bool(row.facts) and self.knows(row, self._abandon_label)

    def published(self, row: R) -> list[str]:
        route = self.routes.of(row.terms) if row.terms else self.routes.default
        if self.service not in route.legs_of:
            return []
        if isinstance(row, Progress):
            own = (label for step in self._own_steps for label in self._labels(row, step))
            labels = [label for label in dict.fromkeys(own) if self.knows(row, label)]
        else:
            leg, phase = self.position(row, route)
            reached = route.legs_of[self.service]
            is_done = phase in (Phase.DONE, Phase.UNDOING, Phase.UNDO_FAILED, Phase.UNDONE)
            labels = [each.name for each in reached[: reached.index(leg) + is_done]]
            if (last := _closing(leg, phase)) and not self.is_abandoning(row):
                labels.append(leg.step.label_of(last))
        has_asked = self.is_abandoning(row) and self.is_closed(Turn(row, route, None, {}))
        return labels + [self._abandon_label] * has_asked

    @property
    def _abandon_label(self) -> str:
        return self._own_steps[0].label_of(self.plan.facts.abandon_requested)

    def _labels(self, row: R, step: Step) -> list[str]:
        closings = () if self.is_abandoning(row) else (step.refused, step.undone, step.skipped)
        kinds = step.fact, *closings
        return [step.label_of(kind) for kind in kinds if kind]

    def _standing(self, leg: Leg, phase: Phase) -> Leg | None:
        """The latest of its steps that is done, and has not been undone."""
        if phase is Phase.DONE:
            return leg
        return leg.undone_next if phase is Phase.UNDONE else leg.previous

    def _is_yet_to_come(self, turn: Turn[R], leg: Leg) -> bool:
        """Whether it has not reached this step, and still may."""
        now, phase = self.position(turn.row, turn.route)
        is_on_its_way = now.stage < leg.stage and phase in (Phase.DOING, Phase.DONE, Phase.FAILED)
        return not turn.row.unwinding and (phase is Phase.NEW or is_on_its_way)

    def _stays(self, leg: Leg) -> bool:
        """Whether it keeps the steps before it from being undone, as a label keeps its booking."""
        call = self.own_calls.get(leg.step.fact)
        return leg.is_final and bool(leg.is_pivot or (call and call.ends))

    def _last_word(self, turn: Turn[R]) -> type[Fact] | None:
        """The fact with which it has closed, if it has."""
        leg, phase = self.position(turn.row, turn.route)
        if phase is Phase.NEW or phase in UNDER_WAY:
            return None
        if not (standing := self._standing(leg, phase)):
            word = _closing(leg, phase)
        elif turn.row.unwinding and self._stays(standing):
            word = turn.route.legs_of[self.service][0].step.skipped
        else:
            return None
        return self.plan.facts.abandon_requested if word and self.is_abandoning(turn.row) else word

    def _is_confirmed(self, turn: Turn[R]) -> bool:
        leg, phase = self.position(turn.row, turn.route)
        has_begun = leg.is_after_pivot and phase not in (Phase.NEW, Phase.SKIPPED)
        return has_begun or self.knows(turn.row, self.plan.facts.confirmed.__name__)


def _closing(leg: Leg, phase: Phase) -> type[Fact] | None:
    if phase is Phase.UNDONE:
        return leg.step.undone
    if phase is Phase.REFUSED:
        return leg.step.refused
    return leg.step.skipped if phase is Phase.SKIPPED else None
