"""Runs a step's handler: gives it what its annotations ask for, and checks what it returns."""

from collections.abc import Callable, Mapping
from functools import cache
from inspect import unwrap
from typing import Any

from saga_runtime.decision import Call, Refusal, Role
from saga_runtime.facts import Fact, Refused
from saga_runtime.masking import MASK
from saga_runtime.protocol.handlers import Handler, Kind, NotYet
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.rows import Performed
from saga_runtime.protocol.samples import sample_of
from saga_runtime.protocol.steps import Step

Answer = Performed | Refusal | NotYet
Given = Mapping[str, object]  # a handler's arguments
_SHORTEST_SECRET = 3  # anything shorter turns up in most texts by chance


class _Lazily:
    """A class attribute that is worked out when first read, as only tests and tools read it."""

    def __init__(self, compute: Callable[[], object]) -> None:
        self._compute = cache(compute)

    def __get__(self, *_: object) -> object:
        return self._compute()


def call_for(plan: Plan, step: Step, handler: Handler, ends: type[Call] | None) -> type[Call]:
    """It is named after the fact, so that renaming the function changes no idempotency key."""

    def outcomes() -> tuple[Answer, ...]:
        return tuple(map(outcome, (handler.gives, *handler.other_outcomes)))

    def outcome(kind: type) -> Answer:
        if issubclass(kind, Fact):
            return Performed(sample_of(kind, plan.examples))
        return NotYet() if kind is NotYet else Refusal("refused")

    attributes = {
        "role": _role(plan, step, is_undo=handler.gives is not step.fact),
        "ends": ends,
        "outcomes": _Lazily(outcomes),
        "in_transaction": handler.kind is Kind.SQL,
    }
    return type(handler.gives.__name__, (Call,), attributes)


def as_answer(handler: Handler, result: Any, given: Given) -> Answer:
    if type(result) is handler.gives:
        return Performed(result)
    if isinstance(result, Refusal):
        return Refusal(_safe_reason(result.reason, handler, given))
    if isinstance(result, NotYet) and handler.kind is Kind.CALL:
        return result
    if type(result) in handler.other_outcomes and isinstance(result, Fact):
        if isinstance(result, Refused):
            result = result.model_copy(
                update={"reason": _safe_reason(result.reason, handler, given)}
            )
        return Performed(result)
    raise TypeError(
        f"{handler.name} returned {type(result).__name__}, which its annotation does not allow"
    )


def check_error(error: Exception, given: Given) -> None:
    """A handler's error is logged and stored, so one that quotes a secret is replaced."""
    if _without_secrets(str(error), given) != str(error):
        text = _without_secrets(f"{type(error).__name__}: {error}", given)
        raise HandlerError(text.partition("\nDETAIL:")[0]) from None


class HandlerError(Exception):
    pass


def _safe_reason(reason: str, handler: Handler, given: Given) -> str:
    """One that is written out in the handler quotes nothing, whatever words it shares."""
    literals = getattr(getattr(unwrap(handler.function), "__code__", None), "co_consts", ())
    return reason if reason in literals else _without_secrets(reason, given)


def _without_secrets(text: str, given: Given) -> str:
    facts = (value for value in given.values() if isinstance(value, Fact))
    secrets = {secret for fact in facts for secret in fact.saga_secrets()}
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK) if len(secret) >= _SHORTEST_SECRET else text
    return text


def _role(plan: Plan, step: Step, is_undo: bool) -> Role:
    version = next(version for version in plan.versions if step in version.steps)
    if is_undo:
        return Role.UNDO
    if step is version.pivot:
        return Role.PIVOT
    if step in version.steps_after_pivot:
        return Role.IRREVERSIBLE
    return Role.HOLD if step.undone else Role.OTHER
