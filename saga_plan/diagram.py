"""A plan as a graph of its facts, and as a Mermaid diagram."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from saga_plan.declared import Books, mark, mark_of, steps
from saga_runtime.app import member_of
from saga_runtime.decision import Call, DeadlinePassed
from saga_runtime.facts import Driver, Fact, Setback
from saga_runtime.protocol.owner import Owner
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.route import Leg, Route, Routes
from saga_runtime.protocol.rows import Cancel

_STYLES = {
    "refusal": "fill:#fde2e1,stroke:#c0392b,color:#000",
    "compensation": "fill:#fff3cd,stroke:#b7791f,color:#000",
    "pivot": "fill:#e5d9ff,stroke:#5b3cc4,stroke-width:3px,color:#000",
    "irreversible": "stroke-width:3px",
    "command": "fill:#fff,stroke-dasharray:4,color:#000",
}


class Node(NamedTuple):
    service: str
    name: str
    mark: str | None = None  # a key of `_STYLES`
    notes: tuple[str, ...] = ()
    outside_cause: str | None = None  # set if it is no fact, but a request or a deadline

    def __str__(self) -> str:
        return f"{self.service}_{self.name}"


Edge = tuple[Node, Node]


def graph(
    plan: Plan, participants: Books = (), driver: Driver = "choreography"
) -> dict[Edge, bool]:
    """Each (cause, effect) of the latest version, and whether it is on the happy path."""
    paths = [_Paths(route) for route in Routes(plan).every(driver) if route.plan is plan]
    edges = {edge: True for each in paths for edge in each.success()}
    for edge in (edge for each in paths for edge in (*each.refusals(), *each.cancellation())):
        edges.setdefault(edge, False)
    drawn = {node.name: node for edge in edges for node in edge}
    return edges | dict.fromkeys(_of_participants(plan, participants, drawn), False)


def mermaid(
    plans: Sequence[Plan], participants: Books = (), driver: Driver = "choreography"
) -> str:
    edges = {
        edge: happy for plan in plans for edge, happy in graph(plan, participants, driver).items()
    }
    nodes = dict.fromkeys(node for edge in edges for node in edge)
    lines = ["flowchart TD", *map(_declaration, nodes)]
    lines += [f"{cause} {'==>' if happy else '-.->'} {to}" for (cause, to), happy in edges.items()]
    lines += [
        f"classDef {name} {style}"
        for name, style in _STYLES.items()
        if name != "command" or driver == "orchestration"
    ]
    return "\n  ".join(lines)


class _Paths:
    """The ways that a saga can go along one route."""

    def __init__(self, route: Route) -> None:
        self.route, self.plan = route, route.plan
        self.opening = Node(self.plan.owner, self.plan.opening.__name__)
        self.confirmed = Node(self.plan.owner, self.plan.facts.confirmed.__name__)
        self.cancelled = Node(self.plan.owner, self.plan.facts.cancelled.__name__, "compensation")
        self.start, self.cancel, self.deadline = _outside_causes(self.plan)
        self.before_verdict = [leg for leg in route.legs if not leg.is_after_pivot]

    def success(self) -> Iterator[Edge]:
        yield self.start, self.opening
        for leg in self.before_verdict:
            yield from self._starting(leg, self._done(leg))
        yield from product(map(self._done, self.route.deciding), [self.confirmed])
        for leg in (leg for leg in self.route.legs if leg.is_after_pivot):
            yield from self._starting(leg, self._done(leg))

    def refusals(self) -> Iterator[Edge]:
        """A refusal undoes the steps beside it, and then each earlier stage in turn."""
        by_service = (leg for legs in self.route.legs_of.values() for leg in legs)
        for leg in (leg for leg in by_service if not leg.is_after_pivot):
            causes = [Node(leg.step.service, leg.step.refused.__name__, "refusal")]
            yield from self._starting(leg, causes[0])
            for stage in reversed(self.route.stages[: leg.stage + 1]):
                undos = _undos(each for each in stage if each is not leg)
                for each, undo in undos.items():
                    yield from self._leading(causes, each.undo_command, undo)
                causes = [*undos.values()] or causes
            yield from product(causes, [self.cancelled])

    def cancellation(self) -> Iterator[Edge]:
        """Drawn at its latest, when an undo that a later one replaces is no longer needed."""
        first, pivot, request = self.cancelled, self.route.pivot, self.plan.facts.cancel_requested
        if pivot and pivot.is_final and request:
            first = Node(self.plan.owner, request.__name__)
            skipped = Node(pivot.step.service, pivot.step.skipped.__name__, "refusal")
            yield from ((first, skipped), (skipped, self.cancelled))
        yield self.cancel, first
        replaced = {leg.step.replaces for leg in self.before_verdict}
        standing = (leg for leg in self.before_verdict if leg.step.undone not in replaced)
        yield from product([self.cancelled], _undos(standing).values())
        yield self.deadline, first

    def _starting(self, leg: Leg, outcome: Node) -> Iterator[Edge]:
        known = (self.opening, self.confirmed, *map(self._done, self.route.legs))
        names = [kind.__name__ for kind in self.route.forerunners(leg)]
        return self._leading([node for node in known if node.name in names], leg.command, outcome)

    def _leading(self, causes: list[Node], command: type[Fact] | None, to: Node) -> Iterator[Edge]:
        """Under orchestration, by way of the command."""
        if self.route.is_orchestrated and command:
            sent = Node(self.plan.owner, command.__name__, "command")
            yield from product(causes, [sent])
            causes = [sent]
        yield from product(causes, [to])

    def _done(self, leg: Leg) -> Node:
        step = leg.step
        notes = ("signal",) * step.signal + ("optional",) * bool(step.when)
        return Node(step.service, step.name, mark_of(step, self.plan), notes)


def _undos(legs: Iterable[Leg]) -> dict[Leg, Node]:
    return {
        leg: Node(leg.step.service, leg.step.undone.__name__, "compensation")
        for leg in legs
        if leg.step.undone
    }


def _outside_causes(plan: Plan) -> list[Node]:
    owner = member_of(plan, plan.owner)
    assert isinstance(owner, Owner)
    path = f"/sagas/{plan.name}" if owner.noun == Owner.noun else f"/{owner.noun}s"
    labels = {
        owner.start_request.__name__: f"POST {path}",
        Cancel.__name__: f"{owner.cancelled_by.removeprefix('the ')} cancels",
        DeadlinePassed.__name__: "⏱ deadline",
    }
    return [Node(plan.owner, name, outside_cause=label) for name, label in labels.items()]


def _of_participants(plan: Plan, participants: Books, drawn: dict[str, Node]) -> Iterator[Edge]:
    """From the signatures of hand-written rules, and of the plan's rules for what they publish."""

    def node(service: str, kind: type) -> Node:
        refusal = "refusal" if issubclass(kind, Setback) else None
        return Node(service, kind.__name__, mark(kind) or refusal)

    rules = list(steps(participants))
    own = {kind: node(rule.service, kind) for rule in rules for kind in rule.effects}
    for rule in rules:
        for trigger in rule.triggers:
            answered = (
                call
                for call in own
                if issubclass(call, Call) and own[call].service == rule.service
                if trigger in map(type, call.outcomes)
            )
            if issubclass(trigger, Fact):
                cause = drawn.get(trigger.__name__) or own.get(trigger)
                causes = [cause] if cause else []
            else:
                causes = [own[call] for call in answered] or [node(rule.service, trigger)]
            yield from product(causes, (node(rule.service, kind) for kind in rule.effects))
    owners_rules = member_of(plan, plan.owner).rules.rules
    for rule in rules:
        for kind in (kind for kind in rule.effects if kind in owners_rules):
            effects = (drawn.get(effect.__name__) for effect in owners_rules[kind].effects)
            yield from product([node(rule.service, kind)], filter(None, effects))


def _declaration(node: Node) -> str:
    if node.outside_cause:
        return f'{node}(["{node.outside_cause}"])'
    role = (node.mark,) if node.mark in ("pivot", "irreversible", "command") else ()
    caption = " · ".join((node.service, *role, *node.notes))
    name = f"↩ {node.name}" if node.mark == "compensation" else node.name
    style = f":::{node.mark}" if node.mark else ""
    return f'{node}["{name}<br><small>{caption}</small>"]{style}'
