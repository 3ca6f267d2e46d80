"""A saga, declared once: who does what, in which order, and how each step is undone."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import Any

from saga_runtime.facts import Driver, Fact, Setback, Signed, Terms, Verdict, VerdictRequest
from saga_runtime.protocol import checks
from saga_runtime.protocol.commands import Command, StepCommand, UndoCommand
from saga_runtime.protocol.handlers import Handler, Performs
from saga_runtime.protocol.steps import Pivot, Stage, Step, Together, derived

DEFAULT_TIMEOUT_S = 600


@dataclass(frozen=True)
class ProtocolFacts:
    """The facts that every saga needs, beside those of its steps."""

    confirmed: type[Verdict]
    cancelled: type[Verdict]
    abandoned: type[Verdict]
    abandon_requested: type[Setback]
    verdict_requested: type[VerdictRequest]
    cancel_requested: type[Setback] | None = None  # only a pivot with no undo needs it
    base: type[Fact] = Fact  # of its commands too, so that they name the saga as its facts do

    @classmethod
    def named_for(cls, plan: str) -> ProtocolFacts:
        def fact(ending: str, base: Any, meaning: str) -> Any:
            return derived(plan.title().replace("_", "") + ending, base, meaning)

        undoing = (Setback, Verdict)
        return cls(
            fact("Confirmed", Verdict, "The saga can no longer be cancelled."),
            fact("Cancelled", undoing, "The saga will never be confirmed: every step is undone."),
            fact("Abandoned", undoing, "A confirmed saga was given up: its steps are undone."),
            fact("AbandonRequested", (Setback, Signed), "An operator gave up on a step."),
            fact("VerdictRequested", VerdictRequest, "A hold is overdue."),
            fact("CancelRequested", undoing, "The pivot is to be skipped, unless it has begun."),
        )


class Plan(Performs):
    """A value that teams share. Each service derives its own rules from it.

    `examples` are opening facts for `saga verify` and `saga chaos` to run, and may include any
    other fact that needs realistic fields. `earlier` holds the versions whose sagas still run.
    `packages` names the module that has a service's handlers, if they are not beside the plan,
    and `tools` the package with additions to the commands. With a `parent`, each saga belongs to
    one of that plan's, as a refund does to an order: see `child_id`.
    """

    def __init__(
        self,
        name: str,
        opening: type[Fact],
        *steps: Step | Together,
        examples: Sequence[Fact] = (),
        timeout_s: float | None = None,
        version: int = 1,
        earlier: Sequence[Plan] = (),
        packages: Mapping[str, str] | None = None,
        tools: str | None = None,
        parent: Plan | None = None,
        protocol_facts: ProtocolFacts | None = None,
        skipped: type[Signed] | None = None,
        is_implied: bool = False,
    ) -> None:
        self.name = name
        self.owner: str = parent.owner if parent else name  # the service that gives its verdicts
        self.parent = parent
        self.children: list[Plan] = []  # they come with it into any app
        self.opening = opening
        self.stages: tuple[Stage, ...] = tuple(map(_stage, steps))
        if skipped:  # one fact for all of these steps, in place of one for each
            self.stages = tuple(tuple(replace(s, skip=skipped) for s in st) for st in self.stages)
        self.examples = tuple(examples)
        self.version = version
        self.earlier = tuple(dict.fromkeys(v for plan in earlier for v in plan.versions))
        self.packages = dict(packages or {})
        self.tools = tools
        self.module = _calling_module()  # its migrations and handlers are found beside it
        self.facts = protocol_facts or ProtocolFacts.named_for(str(name))
        # Under choreography its facts carry no terms, as they were on the wire before plans were.
        self.is_implied = is_implied
        self.handlers: dict[type[Fact], Handler] = {}
        self.service_classes: dict[str, type[Any]] = {}
        self._timeout_s = timeout_s
        checks.check_plan(self)
        if parent:
            parent.children.append(self)

    def __repr__(self) -> str:
        return f"<Plan {self.name}, version {self.version}>"

    @property
    def versions(self) -> tuple[Plan, ...]:
        """This one first."""
        return (self, *self.earlier)

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(step for stage in self.stages for step in stage)

    @property
    def pivot(self) -> Step | None:
        return next((step for step in self.steps if isinstance(step, Pivot)), None)

    @property
    def steps_after_pivot(self) -> tuple[Step, ...]:
        return self.steps[self.steps.index(self.pivot) + 1 :] if self.pivot else ()

    @property
    def services(self) -> list[str]:
        """The plan's own, then each that has a step in any version."""
        named = (step.service for version in self.versions for step in version.steps)
        return list(dict.fromkeys([self.owner, *named]))

    @property
    def timeout_s(self) -> float:
        """Until the saga must be confirmed. By default it leaves each signal all of its time."""
        before = [step for step in self.steps if step not in self.steps_after_pivot]
        default_s = DEFAULT_TIMEOUT_S + sum(step.timeout_s or 0 for step in before)
        return default_s if self._timeout_s is None else self._timeout_s

    @cached_property
    def shape(self) -> str:
        """A digest of all that decides which service waits for which fact."""
        stages = [[_described(step) for step in stage] for stage in self.stages]
        return sha256(repr([self.opening.__name__, stages]).encode()).hexdigest()[:12]

    def terms_for(self, opening: Fact, driver: Driver = "choreography") -> Terms | None:
        """An opening fact with a `timeout_s` field sets its own deadline."""
        if self.is_implied and driver == "choreography":
            return None
        return Terms(
            plan=self.name,
            version=self.version,
            shape=self.shape,
            driver=driver,
            timeout_s=getattr(opening, "timeout_s", None) or self.timeout_s,
            skipped=tuple(step.name for step in self.steps if step.when and not step.when(opening)),
            is_child=bool(self.parent),
        )

    def child_id(self, parent_id: str, own_id: str) -> str:
        """A saga with such an id has its parent's key on the topic. `own_id` has no slash."""
        return f"{parent_id}/{self.name}/{own_id}"

    def version_for(self, terms: Terms | None) -> Plan | None:
        """The one that a saga began under, or None if this code lacks it."""
        if terms is None:
            return next((version for version in self.versions if version.is_implied), None)
        wanted = terms.version, terms.shape
        return next((each for each in self.versions if (each.version, each.shape) == wanted), None)

    def handler_for(self, kind: type[Fact], version: Plan | None = None) -> Handler | None:
        """A version's own, or else the newest."""
        if own := (version or self).handlers.get(kind):
            return own
        sources = self.versions
        return next((plan.handlers[kind] for plan in sources if kind in plan.handlers), None)

    def fact_types(self) -> Iterator[type[Fact]]:
        """Every fact that a saga of this version can have, some more than once."""
        facts, is_reversible = self.facts, bool(self.pivot and self.pivot.undone)
        yield from (self.opening, facts.confirmed, facts.cancelled, facts.verdict_requested)
        if is_reversible and self.steps_after_pivot:
            yield from (facts.abandon_requested, facts.abandoned)
        if self.pivot and not is_reversible and facts.cancel_requested:
            yield facts.cancel_requested
        for step in self.steps:
            yield from filter(None, (step.fact, step.undone, step.skipped))
            if step not in self.steps_after_pivot:  # where a refusal is escalated, not published
                yield step.refused

    def command_for(self, step: Step) -> type[StepCommand]:
        return derived(
            f"Do{step.name}", (self.facts.base, StepCommand), f"Take the step {step.name}."
        )

    def undo_command_for(self, step: Step) -> type[UndoCommand] | None:
        """Only a verdict takes back the pivot, or a step after it."""
        if step is self.pivot or step in self.steps_after_pivot:
            return None
        meaning = f"Undo the step {step.name}, or never take it."
        return derived(f"Undo{step.name}", (self.facts.base, UndoCommand), meaning)

    def command_types(self) -> Iterator[type[Command]]:
        """What the plan's own service may send, under orchestration."""
        for step in self.steps:
            yield from filter(None, (self.command_for(step), self.undo_command_for(step)))

    def event_types(self) -> list[type[Fact]]:
        """The facts and the commands of every version."""
        each = (kind for v in self.versions for kind in (*v.fact_types(), *v.command_types()))
        return list(dict.fromkeys(each))

    def inserting(
        self,
        *steps: Step | Together,
        after: type[Fact],
        examples: Sequence[Fact] = (),
        packages: Mapping[str, str] | None = None,
    ) -> Plan:
        """The next version, with `steps` after the step of that fact, or after the opening."""
        places = [self.opening is after, *(any(s.fact is after for s in st) for st in self.stages)]
        if not any(places):
            raise checks.PlanError(f"{self.name} has no step for {after.__name__} to come after")
        at = places.index(True)
        extended = copy(self)
        vars(extended).pop("shape", None)
        extended.stages = (*self.stages[:at], *map(_stage, steps), *self.stages[at:])
        extended.module = _calling_module()
        extended.examples = (*self.examples, *examples)
        extended.packages = self.packages | dict(packages or {})
        extended.version, extended.earlier = self.version + 1, self.versions
        extended.is_implied, extended.handlers, extended.service_classes = False, {}, {}
        checks.check_plan(extended)
        return extended

    def serves[T](self, service: str) -> Callable[[type[T]], type[T]]:
        """Registers a subclass of `Part` or `Owner`, for a service with a table of its own."""

        def register(kind: type[T]) -> type[T]:
            self.service_classes[service] = kind
            return kind

        return register

    def _register(self, function: Callable[..., Any]) -> None:
        handler = Handler.of(function)
        checks.check_new_handler(self, handler)
        self.handlers[handler.gives] = handler


def _calling_module() -> str:
    return str(sys._getframe(2).f_globals.get("__name__"))


def _stage(part: Step | Together) -> Stage:
    return part.steps if isinstance(part, Together) else (part,)


def _described(step: Step) -> tuple[object, ...]:
    kinds = step.fact, step.undone, step.replaces, step.refused
    names = (kind.__name__ if kind else None for kind in kinds)
    return step.service, isinstance(step, Pivot), step.signal, bool(step.when), *names
