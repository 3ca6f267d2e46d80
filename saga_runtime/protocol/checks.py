"""Refuses a wrong plan when it is loaded, in a sentence that names the step and the cure."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from inspect import get_annotations
from typing import TYPE_CHECKING

from pydantic import SecretBytes, SecretStr

from saga_runtime.decision import Refusal
from saga_runtime.errors import PlanError as PlanError
from saga_runtime.facts import RUNTIME_FIELDS, Fact, Setback, Undo
from saga_runtime.masking import paths_with
from saga_runtime.protocol.handlers import Handler, Parameter
from saga_runtime.protocol.steps import Pivot, Step
from saga_runtime.settings import SERVICE_NAME
from saga_runtime.values import Unwinding

if TYPE_CHECKING:
    from saga_runtime.protocol.plan import Plan

_RESERVED_FIELDS = RUNTIME_FIELDS | {
    "step",
    "saga_label",
    "saga_key",
    "saga_driver",
    "wants_answer",
    "shown",
    "to_json",
}
_MAX_TIMEOUT_S = 10**9


def check_plan(plan: Plan) -> None:
    for check in (_types, _names, _order, _undos, _options, _facts, _versions):
        for flaw in check(plan):
            raise PlanError(f"the plan {plan.name}: {flaw}")


def check_new_handler(plan: Plan, handler: Handler) -> None:
    kind = handler.gives.__name__
    owners = [s for v in plan.versions for s in v.steps if handler.gives in (s.fact, s.undone)]
    if not owners:
        raise PlanError(
            f"{handler.name} returns {kind}, which is no step or undo of the plan {plan.name}:"
            " add it to the plan, or correct the annotation"
        )
    if first := plan.handlers.get(handler.gives):
        raise PlanError(f"{kind} has two handlers, {first.name} and {handler.name}: keep one")
    if all(step.signal and step.fact is handler.gives for step in owners):
        raise PlanError(
            f"{kind} is a signal, which is posted and has no handler:"
            f" remove {handler.name}, or `signal=True`"
        )
    _check_handler(plan, handler, names_version=bool(plan.earlier))


def check_handlers(plan: Plan, service: str, built_in: Collection[type[Fact]] = ()) -> None:
    """Each of the service's steps and undos has one, in every version."""
    for version in plan.versions:
        for step in (step for step in version.steps if step.service == service):
            for kind in filter(None, (None if step.signal else step.fact, step.undone)):
                if handler := plan.handler_for(kind, version):
                    _check_handler(version, handler, names_version=bool(plan.earlier))
                    _check_same_kind(handler, plan.handler_for(kind) or handler)
                elif kind not in built_in:
                    raise PlanError(
                        f"the plan {plan.name}: {kind.__name__}, of the {service} service, has no"
                        f" handler: write a function that returns it, under `@{plan.name}.performs`"
                    )


def _check_same_kind(earlier: Handler, newest: Handler) -> None:
    if earlier.kind is not newest.kind:
        raise PlanError(
            f"{earlier.gives.__name__} is {earlier.kind.value} in {earlier.name}, of an earlier"
            f" version, and {newest.kind.value} in {newest.name}: give the new step a new fact"
        )


def _check_handler(plan: Plan, handler: Handler, names_version: bool) -> None:
    for step in (step for step in plan.steps if handler.gives in (step.fact, step.undone)):
        is_undo = handler.gives is not step.fact
        for parameter in handler.parameters:
            if flaw := _parameter_flaw(plan, step, is_undo, parameter):
                version = f" in version {plan.version}" * names_version
                raise PlanError(f"{handler.name}, for {handler.gives.__name__}{version}, {flaw}")
        if Refusal in handler.other_outcomes and step.refusal_needs and not is_undo:
            refusal = step.refused.__name__
            raise PlanError(
                f"{handler.name} may return a Refusal, which cannot fill"
                f" {refusal}.{step.refusal_needs[0]}: return {refusal}, or give it a default"
            )
        for kind in handler.other_outcomes:
            if issubclass(kind, Fact) and (is_undo or kind is not step.refusal):
                raise PlanError(
                    f"{handler.name} may return {kind.__name__}, which is not the refusal of"
                    f" {handler.gives.__name__}: give the step `refusal={kind.__name__}`, or"
                    " return a Refusal"
                )


def _parameter_flaw(plan: Plan, step: Step, is_undo: bool, parameter: Parameter) -> str | None:
    kind, name = parameter.kind, parameter.kind.__name__
    if kind is Unwinding and not is_undo:
        return "takes an Unwinding, which only an undo has: remove it"
    if not issubclass(kind, Fact) or kind is plan.opening or (is_undo and kind is step.fact):
        return None
    place = next(number for number, stage in enumerate(plan.stages) if step in stage)
    source = next((s for stage in plan.stages[:place] for s in stage if s.fact is kind), None)
    if source:
        may_lack = source.when and not parameter.is_optional
        cure = f"annotate it `{name} | None`"
        return (
            f"needs {name}, whose step has a `when` and may not run: {cure}" if may_lack else None
        )
    if parameter.is_optional and kind not in plan.fact_types():  # it is of another version
        return None
    return f"needs {name}, which does not exist by then: move its step earlier, or do without it"


def _types(plan: Plan) -> Iterator[str]:
    if not _is(plan.opening, Fact):
        yield "its second argument must be the class of the opening fact, a subclass of Fact"
    if not plan.stages or not all(plan.stages):
        yield "it needs at least one step, and so does each Together"
    for step in plan.steps:
        if not isinstance(step, Step):
            yield f"{step!r} is not a Step, and a Together holds only steps"
        if not _is(step.fact, Fact) or _is(step.fact, Setback):
            yield f"the step of {step.service} must name a subclass of Fact, not {step.fact!r}"
        if step.undone and not _is(step.undone, Undo):
            yield f"the undo of {step.name} must be a subclass of Undo"
        if step.refusal and (not _is(step.refusal, Setback) or _is(step.refusal, Undo)):
            yield f"the refusal of {step.name} must be a subclass of Refused"
        if step.when is not None and not callable(step.when):
            yield f"the `when` of {step.name} must be a function of the opening fact"


def _names(plan: Plan) -> Iterator[str]:
    for service in (plan.name, *(step.service for step in plan.steps)):
        if not re.fullmatch(SERVICE_NAME, str(service)):
            yield f"{service!r} cannot name a service: use up to 40 of a-z, 0-9 and _"
        if service == "console":
            yield "`saga console` has the settings of a service named console: give it another name"
    for step in plan.steps:
        if step.service == plan.owner:
            yield (
                f"{step.name} is in the {plan.owner} service, which is the plan's own and only"
                " gives verdicts: give that step's service another name"
            )


def _order(plan: Plan) -> Iterator[str]:
    pivots = [step for step in plan.steps if isinstance(step, Pivot)]
    if len(pivots) > 1:
        yield f"{pivots[0].name} and {pivots[1].name} are both pivots: make one of them a Step"
    for stage in (stage for stage in plan.stages if len(stage) > 1):
        if plan.pivot in stage:
            yield f"the pivot, {pivots[0].name}, decides the saga alone: take it out of Together"
        [(service, count)] = Counter(step.service for step in stage).most_common(1)
        if count > 1:
            names = " and ".join(step.name for step in stage if step.service == service)
            yield f"{service} does one step of a saga at a time: put {names} one after the other"


def _undos(plan: Plan) -> Iterator[str]:
    latest: dict[str, Step] = {}
    for step in plan.steps:
        if not step.says_undo and step is not plan.pivot and step not in plan.steps_after_pivot:
            yield (
                f"{step.name} comes before the pivot, so a later refusal must be able to undo it:"
                " give it `undo=` an Undo fact, or `undo=None` if it is a mere check"
            )
        before = latest.get(step.service)
        if step.replaces and not (step.undone and before and before.undone is step.replaces):
            yield (
                f"{step.name} cannot replace {step.replaces.__name__}: that takes an undo of its"
                f" own, and must be the undo of the {step.service} service's step before it"
            )
        latest[step.service] = step


def _options(plan: Plan) -> Iterator[str]:
    if plan.pivot and plan.pivot.when:
        yield f"the pivot, {plan.pivot.name}, decides every saga: remove its `when`"
    for step in plan.steps:
        if step.timeout_s is not None and not step.signal:
            yield f"{step.name} has a `timeout_s`, which only a signal takes: give it to the plan"
        if step.timeout_s is not None and not 0 < step.timeout_s <= _MAX_TIMEOUT_S:
            yield f"the `timeout_s` of {step.name} must be above 0, and at most {_MAX_TIMEOUT_S:,}"
        if step.timeout_s and step.refusal_needs:
            field = f"{step.refused.__name__}.{step.refusal_needs[0]}"
            yield f"{step.name} can time out, and then nothing fills {field}: give it a default"
    if not 0 < plan.timeout_s <= _MAX_TIMEOUT_S:
        yield f"its `timeout_s` must be above 0, and at most {_MAX_TIMEOUT_S:,}"
    known = {kind for version in plan.versions for kind in version.fact_types()}
    for example in plan.examples:
        if type(example) not in known:
            yield f"its `examples` must be facts of its own, unlike {type(example).__name__}"


def _facts(plan: Plan) -> Iterator[str]:
    declared = [plan.opening]
    for step in plan.steps:
        own_undo = None if step.undone is step.replaces else step.undone
        declared += filter(None, (step.fact, own_undo, step.refusal))
    for kinds in (declared, plan.event_types()):
        [(name, count)] = Counter(kind.__name__ for kind in kinds).most_common(1)
        if count > 1:
            yield f"the name {name} is used twice: give each step and each undo a fact of its own"
    implied = (kind for v in plan.versions if v.is_implied for kind in v.fact_types())
    older_than_plans = {base for kind in implied for base in kind.__mro__}
    for kind in declared:
        own = (base for base in kind.__mro__ if not base.__module__.startswith("saga_runtime."))
        fields = {name for base in {*own} - older_than_plans for name in get_annotations(base)}
        if taken := fields & _RESERVED_FIELDS:
            yield f"the field {kind.__name__}.{min(taken)} is the runtime's: give it another name"
        for path in (*paths_with(SecretStr, kind), *paths_with(SecretBytes, kind)):
            yield (
                f"pydantic would send {kind.__name__}.{path} as asterisks, and lose its value:"
                " annotate it with saga_runtime's `Secret`"
            )


def _versions(plan: Plan) -> Iterator[str]:
    numbers = [version.version for version in plan.versions]
    if len(set(numbers)) < len(numbers) or max(numbers) != plan.version or min(numbers) < 1:
        yield f"give it a `version` above those of its `earlier` plans, which are {numbers[1:]}"
    for version in plan.earlier:
        if (version.name, version.opening) != (plan.name, plan.opening):
            yield f"its earlier version {version.version} must have the same name and opening fact"


def _is(kind: object, base: type) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)
