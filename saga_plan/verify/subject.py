"""The sagas that are explored: each example of each version, and its routes with steps skipped."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import combinations
from typing import Any, cast

from saga_plan.verify.course import Course
from saga_plan.verify.hooks import Checks
from saga_plan.verify.watching import Watch
from saga_runtime.app import App, member_of
from saga_runtime.decision import Call, Refusal
from saga_runtime.errors import PlanError, describe
from saga_runtime.facts import RUNTIME_FIELDS, Driver, Fact, Refused
from saga_runtime.protocol.owner import Owner
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.rows import Signal
from saga_runtime.protocol.samples import sample_of
from saga_runtime.rulebook import Rulebook
from saga_testing.plans import call_of, with_id

_MOST_SKIPPED_IN_EVERY_WAY = 4


class Cast:
    """A plan's services, its own first, and then the guests: rulebooks that a user has added."""

    def __init__(
        self, app: App, plan: Plan, guests: Sequence[Rulebook[Any]], driver: Driver
    ) -> None:
        self.driver = driver
        for service in plan.services:
            app.member(
                plan, service
            )  # which imports its handlers, and refuses it if one is missing
        self.watch = Watch(plan)
        self.plan = self.watch.plan
        self.members = [member_of(self.plan, service) for service in plan.services]
        self.guests = guests
        self.books = [*(member.rules for member in self.members), *guests]
        self.checks: type[Checks] = getattr(app.tool(plan, "verify"), "Checks", Checks)
        kinds = {kind for version in plan.versions for kind in version.fact_types()}
        self.fact_of: dict[type[Call], type[Fact]] = {
            call: kind for m in self.members for kind in kinds if (call := call_of(m, kind))
        }
        # Calls that a service has written itself, in place of handlers.
        self.own_calls = {c for m in self.members for c in getattr(m, "own_calls", {}).values()}

    def subjects(self) -> Iterator[Subject]:
        openings = [with_id(each) for each in self.checks.openings(self.plan, self.guests)]
        for version in self.plan.versions:
            own = [with_id(e) for e in version.examples if type(e) is version.opening]
            routes = [(e, _skipped(version, e)) for e in openings + own]
            routes = [route for n, route in enumerate(routes) if route not in routes[:n]]
            routes.sort(key=lambda route: len(route[1]))
            # A step is never forced on an example, whose fields may not suit it.
            for opening, skipped in routes[:]:
                taken = [s.name for s in version.steps if s.when and s.name not in skipped]
                known = [each for _, each in routes]
                more = (skipped | extra for extra in _subsets(taken))
                routes += [(opening, each) for each in more if each not in known]
            yield from (Subject(self, version, *route) for route in routes)


class Subject:
    """One saga: how it starts, and what can be asked of it."""

    def __init__(self, cast_: Cast, version: Plan, opening: Fact, skipped: frozenset[str]) -> None:
        self.cast, self.books = cast_, cast_.books
        self.version, self.opening, self.skipped = version, opening, skipped
        self.is_example = skipped == _skipped(version, opening)
        self.course = Course(
            version, skipped, [cast_.fact_of[c] for c in cast_.own_calls if c.ends]
        )
        self.is_orchestrated = cast_.driver == "orchestration"
        self.checks = cast_.checks(opening)
        self.timeout_s: float = getattr(opening, "timeout_s", None) or version.timeout_s
        self.signals_s = sum(step.timeout_s or 0 for step in self.course.steps)
        # It is started by a replica with only that version, as before an upgrade.
        owner = cast(Owner[Any], member_of(_skipping(version, skipped), version.owner))
        self.starter = owner.rules
        self.noun = owner.noun
        self.opening_request = owner.start_request(
            opening, fingerprint="first", driver=cast_.driver
        )
        self.second_request = owner.start_request(opening, fingerprint="second")
        # The fields of each fact that a handler, a client or an operator has given.
        self.given: dict[type[Fact], list[dict[str, Any]]] = {type(opening): [fields_of(opening)]}

    @property
    def name(self) -> str:
        version = f"version {self.version.version}" * (len(self.cast.plan.versions) > 1)
        skipped = f"without {' or '.join(sorted(self.skipped))}" * bool(self.skipped)
        return ", ".join(filter(None, (version, skipped)))

    @property
    def active(self) -> list[int]:
        """The places in `books` of the services that have a part in it."""
        idle = (m for m in self.cast.members[1:] if not self.course.of(m.service))
        books = [member.rules for member in idle]
        return [index for index, book in enumerate(self.books) if book not in books]

    def sample(self, kind: type[Fact]) -> Fact:
        return sample_of(kind, self.cast.plan.examples)

    def signals(self, service: str) -> Iterator[Signal]:
        for step in (step for step in self.course.of(service) if step.signal):
            yield Signal(step.name, self.sample(step.fact))
            if step.refusal:
                yield Signal(step.name, self.sample(step.refusal))
            if issubclass(step.refused, Refused) and not step.refusal:
                yield Signal(step.name, Refusal("refused"))

    def note_given(self, kind: type[Fact], fields: dict[str, Any]) -> None:
        if fields not in (known := self.given.setdefault(kind, [])):
            known.append(fields)


def fields_of(fact: Fact) -> dict[str, Any]:
    """Its own, as JSON data."""
    return fact.model_dump(mode="json", exclude=set(RUNTIME_FIELDS))


def _skipped(version: Plan, opening: Fact) -> frozenset[str]:
    try:
        return frozenset(s.name for s in version.steps if s.when and not s.when(opening))
    except Exception as error:
        raise PlanError(f"a `when` raises {describe(error)}, given {opening!r}") from error


def _subsets(names: list[str]) -> Iterator[frozenset[str]]:
    """All of them, or with many names: each one, each pair, and all together."""
    is_few = len(names) <= _MOST_SKIPPED_IN_EVERY_WAY
    for size in range(1, len(names) + 1) if is_few else (1, 2, len(names)):
        yield from map(frozenset, combinations(names, size))


def _skipping(version: Plan, skipped: frozenset[str]) -> Plan:
    plan = copy(version)
    plan.stages = tuple(
        tuple(replace(s, when=lambda _: False) if s.name in skipped else s for s in stage)
        for stage in version.stages
    )
    return plan
