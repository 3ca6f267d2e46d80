"""The pieces that a plan is written in."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

from pydantic import create_model

from saga_runtime.facts import RUNTIME_FIELDS, Fact, Refused, Setback, Signed, Undo


class _Unsaid(Undo):
    """The default of `undo`, so that a plan can be refused for not saying `undo=None` outright."""


@dataclass(frozen=True, eq=False)
class Step:
    """One service does one thing, and publishes `fact`, or else a refusal.

    `undo` is the fact of its compensation, or None for a mere check. `when` is given the opening
    fact, and says whether a saga takes this step. With `signal`, no handler runs: the step waits
    for its fact to be posted, for at most `timeout_s`.
    """

    service: str
    fact: type[Fact]
    _: KW_ONLY
    undo: type[Undo] | None = _Unsaid
    replaces: type[Undo] | None = None  # the undo of this service's step before, now needless
    refusal: type[Setback] | None = None  # for a refusal with fields of its own
    when: Callable[[Any], bool] | None = None
    signal: bool = False
    timeout_s: float | None = None
    skip: type[Fact] | None = None  # see the plan's `skipped`

    @property
    def name(self) -> str:
        return self.fact.__name__

    @property
    def says_undo(self) -> bool:
        return self.undo is not _Unsaid

    @property
    def undone(self) -> type[Undo] | None:
        return self.undo if self.says_undo else None

    @property
    def refused(self) -> type[Setback]:
        return self.refusal or derived(f"{self.name}Refused", Refused, f"{self.name} was refused.")

    @property
    def refusal_needs(self) -> list[str]:
        """The fields of its own refusal that a bare reason cannot fill."""
        fields = self.refusal.model_fields if self.refusal else {}
        needed = (name for name, field in fields.items() if field.is_required())
        return [name for name in needed if name not in {*RUNTIME_FIELDS, "reason", "participant"}]

    @property
    def skipped(self) -> type[Fact]:
        meaning = f"{self.name} has left nothing to undo, and now never will."
        return self.skip or derived(f"{self.name}Skipped", Setback, meaning)

    def label_of(self, kind: type[Fact]) -> str:
        """The `saga_label` of such a fact, when this step's service publishes it."""
        return f"{self.service}.{kind.__name__}" if issubclass(kind, Signed) else kind.__name__


class Pivot(Step):
    """The step that decides the saga: once it is done, the saga is confirmed.

    With an `undo`, it may lose a race with a cancellation, and an operator may abandon the saga
    after it. With none, it is never undone, and a cancellation has to ask its service first.
    """


class Together:
    """Steps of different services, which run side by side and are undone side by side."""

    def __init__(self, *steps: Step) -> None:
        self.steps = steps


Stage = tuple[Step, ...]


def derived[F: Fact](name: str, base: type[F] | tuple[type[Fact], ...], meaning: str) -> type[F]:
    """A fact that the protocol needs and the plan need not declare. Each version gets the same."""
    kind: type[F] = _derived(name, base, meaning)
    return kind


@cache
def _derived(name: str, base: Any, meaning: str) -> Any:
    bases = tuple(each for each in base if each is not Fact) if isinstance(base, tuple) else base
    return create_model(name, __base__=bases, __doc__=meaning)


@cache
def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
