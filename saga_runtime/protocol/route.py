"""One saga's way through its plan, and what each step on it waits for.

A driver is only this routing. Under choreography a step listens to its neighbours, and under
orchestration to the commands of the plan's own service.
"""

from dataclasses import dataclass, field
from typing import get_args

from saga_runtime.errors import HeldBackError
from saga_runtime.facts import DRIVERS, Driver, Fact, Terms
from saga_runtime.protocol.commands import StepCommand, UndoCommand
from saga_runtime.protocol.history import StepStatus, entry_for
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.steps import Step


@dataclass(eq=False, slots=True)
class Leg:
    """A step on a route. Facts are named by their `saga_label`."""

    step: Step
    name: str
    stage: int
    is_pivot: bool
    is_after_pivot: bool
    command: type[StepCommand]
    undo_command: type[UndoCommand] | None
    entries: dict[StepStatus, str]  # for the saga's log of steps
    triggers: tuple[type[Fact], ...] = ()  # it starts once all of these have come
    called_off_by: tuple[str, ...] = ()  # any one of these
    # It is undone once each step of the next stage has published one of its closing facts.
    next_closings: tuple[tuple[str, ...], ...] = ()
    closings: tuple[type[Fact], ...] = ()  # what it publishes when a refusal unwinds it
    # Among its own service's legs:
    previous: Leg | None = None
    following: Leg | None = None
    undone_next: Leg | None = None  # `previous`, unless this leg's undo replaces that one's

    @property
    def is_replaceable(self) -> bool:
        """Whether the undo of its service's next step makes its own needless."""
        replaced = self.following and self.following.step.replaces
        return bool(replaced) and replaced is self.step.undone

    @property
    def is_final(self) -> bool:
        """Whether nothing can take it back."""
        return not self.step.undone and (self.is_pivot or self.is_after_pivot)


@dataclass(eq=False)
class Route:
    """A version of the plan, less the steps whose `when` was false."""

    plan: Plan
    skipped: tuple[str, ...] = ()
    driver: Driver = "choreography"
    stages: list[list[Leg]] = field(init=False, default_factory=list)
    legs_of: dict[str, list[Leg]] = field(init=False, default_factory=dict)  # by service

    def __post_init__(self) -> None:
        self.is_orchestrated = self.driver == "orchestration"
        for stage in self.plan.stages:
            legs = [self._leg(step) for step in stage if step.name not in self.skipped]
            self.stages += [legs] if legs else []
        self.legs = [leg for stage in self.stages for leg in stage]
        self.pivot = next((leg for leg in self.legs if leg.is_pivot), None)
        for leg in self.legs:
            self._link_within_service(leg)
        for leg in self.legs:
            leg.closings = self._closings(leg)
        for leg in self.legs:
            (self._link_to_commands if self.is_orchestrated else self._link_to_neighbours)(leg)
        before = [stage for stage in self.stages if not stage[0].is_after_pivot]
        # The saga is confirmed once all of these are done.
        self.deciding = before[-1] if before else []
        # The fact with which each service finishes a confirmed saga.
        self.finishing = {leg.step.service: leg for leg in self.legs if leg.is_after_pivot}
        # All that may tell a step to unwind, by label.
        self.closing_kinds = {
            leg.step.label_of(kind): kind
            for leg in self.legs
            for kind in filter(None, (*leg.closings, leg.undo_command))
        }
        # The facts with which each service says that it holds nothing, by label.
        self.closing_service = {
            leg.step.label_of(kind): service
            for service, legs in self.legs_of.items()
            for leg, kind in self._last_words(legs)
        }

    def forerunners(self, leg: Leg) -> tuple[type[Fact], ...]:
        """The facts that make it this step's turn."""
        before = self.stages[leg.stage - 1] if leg.stage else []
        if before and before[0].is_pivot:
            return (self.plan.facts.confirmed,)
        return tuple(each.step.fact for each in before) or (self.plan.opening,)

    def _leg(self, step: Step) -> Leg:
        plan = self.plan
        return Leg(
            step,
            step.name,
            len(self.stages),
            is_pivot=step is plan.pivot,
            is_after_pivot=step in plan.steps_after_pivot,
            command=plan.command_for(step),
            undo_command=plan.undo_command_for(step),
            entries={s: entry_for(step.service, step.name, s) for s in get_args(StepStatus)},
        )

    def _link_within_service(self, leg: Leg) -> None:
        own = self.legs_of.setdefault(leg.step.service, [])
        if own:
            leg.previous = leg.undone_next = previous = own[-1]
            previous.following = leg
            # Before the pivot, earlier steps wait to hear of the replaced one, so it is skipped.
            if previous.is_replaceable and (leg.is_pivot or leg.is_after_pivot):
                leg.undone_next = previous.undone_next
        own.append(leg)

    def _closings(self, leg: Leg) -> tuple[type[Fact], ...]:
        if leg.is_after_pivot:
            return ()
        if leg.is_pivot:  # only a verdict undoes it or skips it, and then no step waits its turn
            return (leg.step.refused,)
        step = leg.step
        is_ever_replaced = leg.is_replaceable and leg.following and leg.following.undone_next is leg
        can_skip = not step.undone or is_ever_replaced or len(self.stages[leg.stage]) > 1
        skipped = step.skipped if can_skip else None
        return tuple(kind for kind in (step.refused, step.undone, skipped) if kind)

    def _link_to_commands(self, leg: Leg) -> None:
        leg.triggers = (leg.command,)
        if leg.undo_command:  # a service undoes its later steps before an earlier one
            earlier = leg.previous.called_off_by if leg.previous else ()
            leg.called_off_by = (leg.undo_command.__name__, *earlier)

    def _link_to_neighbours(self, leg: Leg) -> None:
        leg.triggers = self.forerunners(leg)
        if leg.is_after_pivot:
            return
        siblings = [each.step for each in self.stages[leg.stage] if each is not leg]
        leg.called_off_by = tuple(step.label_of(step.refused) for step in siblings)
        if not leg.is_pivot and leg.stage + 1 < len(self.stages):
            leg.next_closings = tuple(
                tuple(map(each.step.label_of, each.closings)) for each in self.stages[leg.stage + 1]
            )

    def _last_words(self, legs: list[Leg]) -> list[tuple[Leg, type[Fact]]]:
        first = legs[0]
        words = [(first, first.step.skipped)]
        words += [] if first.is_after_pivot else [(first, first.step.refused)]
        return words + [
            (leg, undo) for leg in legs if not leg.undone_next and (undo := leg.step.undone)
        ]


class Routes:
    """The route of each saga of a plan, in any of its versions."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._known: dict[tuple[object, ...] | None, Route] = {}
        # For a request about a row with no terms: it is blank, or of the implied version.
        self.default = self.of(None) if plan.version_for(None) else Route(plan)

    def of(self, terms: Terms | None) -> Route:
        """Raises for a version that this code lacks: a replica never guesses."""
        key = (terms.version, terms.shape, terms.skipped, terms.driver) if terms else None
        if not (route := self._known.get(key)):
            if not (version := self.plan.version_for(terms)):
                number = f"version {terms.version}" if terms else "a version"
                raise HeldBackError(
                    f"it waits for a replica that has {number} of the plan {self.plan.name},"
                    " as it was when the saga began"
                )
            route = self._known[key] = (
                Route(version, terms.skipped, terms.driver) if terms else Route(version)
            )
        return route

    def is_retired(self, terms: Terms | None) -> bool:
        """Whether its version was dropped from the code, so its sagas have ended."""
        if terms is None or self.plan.version_for(terms):
            return False
        return terms.version < self.plan.version and all(
            terms.version != version.version for version in self.plan.versions
        )

    def every(self, *drivers: Driver) -> list[Route]:
        """Enough routes to show every pair of neighbours: each run of stages, thinned out."""
        routes = []
        for version in self.plan.versions:
            optional = [step.name for step in version.steps if step.when]
            ends = range(len(optional) + 1)
            runs = {tuple(optional[start:end]) for start in ends for end in ends}
            routes += [
                Route(version, s, driver) for driver in drivers or DRIVERS for s in sorted(runs)
            ]
        return routes
