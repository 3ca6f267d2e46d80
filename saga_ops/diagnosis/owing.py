"""From the facts that a saga has had, which fact comes next, and from whom."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from saga_runtime.facts import Fact
from saga_runtime.protocol.route import Leg, Route

Labels = Collection[str]  # of facts: `SeatHeld`, or `payment.StepSkipped` if it is signed


class Debt(NamedTuple):
    service: str
    event: str
    after: str  # the label of the fact that it answers


def debts(route: Route, steps: Labels, gave_up: str | None = None) -> list[Debt]:
    """Empty once every participant has closed. `gave_up` is the service that abandoned the saga."""
    facts, services = route.plan.facts, list(route.legs_of)
    asking = facts.abandon_requested.__name__
    request = next((label for label in steps if label.rpartition(".")[2] == asking), None)
    if (verdict := facts.cancelled.__name__) in steps:
        return list(_undos(route, steps, services, verdict))
    if (verdict := facts.abandoned.__name__) in steps:
        askers = _askers(route, steps, gave_up)
        return list(_undos(route, steps, [s for s in services[::-1] if s not in askers], verdict))
    if request:
        return [Debt(route.plan.owner, verdict, request)]
    if facts.confirmed.__name__ in steps:
        return _next_steps(route, [s for s in route.stages if s[0].is_after_pivot], steps)[::-1]
    return _before_the_verdict(route, steps)


def is_cancelling(route: Route, steps: Labels) -> bool:
    """Whether a cancellation has asked the pivot's service to call it off, and had no answer."""
    request, pivot = route.plan.facts.cancel_requested, route.pivot
    if not (request and pivot and request.__name__ in steps):
        return False
    answers = (pivot.step.fact, pivot.step.refused, pivot.step.skipped, route.plan.facts.cancelled)
    return not any(pivot.step.label_of(kind) in steps for kind in answers)


def _before_the_verdict(route: Route, steps: Labels) -> list[Debt]:
    plan, pivot = route.plan, route.pivot
    stages = [stage for stage in route.stages if not stage[0].is_after_pivot]
    for number, stage in enumerate(stages):  # unwinding runs backwards, so this is how far it is
        if closing := next(filter(None, (_closing(leg, steps) for leg in stage)), None):
            beside = [(leg, leg.name in steps) for leg in stage if not _closing(leg, steps)]
            due = beside or [(leg, True) for leg in (stages[number - 1] if number else [])]
            owed = [
                _once_commanded(
                    route,
                    leg.undo_command,
                    steps,
                    Debt(leg.step.service, _taking_back(leg, done), closing),
                )
                for leg, done in due
            ]
            return owed or [Debt(plan.owner, plan.facts.cancelled.__name__, closing)]
    if pivot and (skip := pivot.step.label_of(pivot.step.skipped)) in steps and pivot.is_final:
        return [Debt(plan.owner, plan.facts.cancelled.__name__, skip)]
    if pivot and plan.facts.cancel_requested and is_cancelling(route, steps):
        request = plan.facts.cancel_requested.__name__
        return [Debt(pivot.step.service, pivot.step.skipped.__name__, request)]
    last = route.deciding[-1].name if route.deciding else plan.opening.__name__
    return _next_steps(route, stages, steps) or [
        Debt(plan.owner, plan.facts.confirmed.__name__, last)
    ]


def _next_steps(route: Route, stages: list[list[Leg]], steps: Labels) -> list[Debt]:
    """It starts from the furthest step, as a database that is away leaves gaps before that."""
    begun = [n for n, stage in enumerate(stages) if any(leg.name in steps for leg in stage)]
    for stage in stages[max(begun, default=0) :]:
        if due := [leg for leg in stage if leg.name not in steps]:
            after = route.forerunners(due[0])[-1].__name__
            owed = ((leg.command, Debt(leg.step.service, leg.name, after)) for leg in due)
            return [_once_commanded(route, command, steps, debt) for command, debt in owed]
    return []


def _once_commanded(route: Route, command: type[Fact] | None, steps: Labels, debt: Debt) -> Debt:
    """Under orchestration a service owes nothing until the plan's own service has asked."""
    if not (route.is_orchestrated and command):
        return debt
    if (name := command.__name__) in steps:
        return debt._replace(after=name)
    return Debt(route.plan.owner, name, debt.after)


def _closing(leg: Leg, steps: Labels) -> str | None:
    return next((label for label in map(leg.step.label_of, leg.closings) if label in steps), None)


def _taking_back(leg: Leg, is_done: bool) -> str:
    undo = leg.step.undone if is_done else None
    return (undo or leg.step.skipped).__name__


def _undos(route: Route, steps: Labels, services: list[str], verdict: str) -> Iterator[Debt]:
    closed = {service for label, service in route.closing_service.items() if label in steps}
    for service in services:
        if service not in closed:
            legs = route.legs_of[service]
            undos = (leg.step.undone for leg in reversed(legs) if leg.name in steps)
            undo = next((kind for kind in undos if kind and kind.__name__ not in steps), None)
            yield Debt(service, (undo or legs[0].step.skipped).__name__, verdict)


def _askers(route: Route, steps: Labels, gave_up: str | None) -> set[str]:
    """Those whose request to abandon the saga was also their closing fact."""
    asking = route.plan.facts.abandon_requested.__name__
    named = {service for service in route.legs_of if f"{service}.{asking}" in steps}
    if known := named | ({gave_up} if gave_up else set()):
        return known
    unfinished = (leg for leg in route.finishing.values() if leg.name not in steps)
    return {leg.step.service for leg in unfinished if leg.is_final}
