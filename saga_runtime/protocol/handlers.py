"""A handler performs one step or one undo. Its annotations say which, and what it is given."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from types import NoneType
from typing import TYPE_CHECKING, Any, NamedTuple, get_type_hints, overload

from saga_runtime.decision import (
    Adjustment,
    Available,
    CallContext,
    Refusal,
    State,
    give_back,
    restore,
    take,
    use_up,
)
from saga_runtime.errors import PlanError
from saga_runtime.facts import Fact, Setback, Undo
from saga_runtime.rulebook import members
from saga_runtime.values import Unwinding

if TYPE_CHECKING:
    import asyncpg

    type Transaction = asyncpg.Connection[asyncpg.Record]
else:

    class Transaction:
        """An asyncpg connection, inside the transaction that also writes the step's fact."""


@dataclass(frozen=True)
class NotYet:
    """A provider has no final answer. The handler is called again, under the same key."""

    wait_s: float = 1


class Counters:
    """Counts that sagas share, such as stock. A change commits with the step's fact."""

    def __init__(self, available: Available, adjustments: list[Adjustment]) -> None:
        self._available = available
        self._adjustments = adjustments

    def available(self, name: str) -> int:
        """The units that are not held. A counter that does not exist has none."""
        free = self._available.get(name, 0)
        for units, held_sign, total_sign in self._adjustments:
            free += (total_sign - held_sign) * units.get(name, 0)
        return free

    def take(self, units: Mapping[str, int]) -> None:
        """Holds them. Check `available` first."""
        self._adjustments.append(take(units))

    def give_back(self, units: Mapping[str, int]) -> None:
        self._adjustments.append(give_back(units))

    def use_up(self, units: Mapping[str, int]) -> None:
        """Takes held units out of the total, as in a sale."""
        self._adjustments.append(use_up(units))

    def restore(self, units: Mapping[str, int]) -> None:
        """Undoes `use_up`."""
        self._adjustments.append(restore(units))


class Kind(Enum):
    CALL = "a provider call"
    SQL = "a transaction"
    PLAIN = "a plain function"


class Parameter(NamedTuple):
    name: str
    kind: type
    is_optional: bool


_CONTEXTS: dict[Any, Kind] = {CallContext: Kind.CALL, Transaction: Kind.SQL, Counters: Kind.PLAIN}


@dataclass(frozen=True, eq=False)
class Handler:
    function: Callable[..., Any]
    gives: type[Fact]
    kind: Kind
    parameters: tuple[Parameter, ...]
    other_outcomes: tuple[type, ...]

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def facts(self) -> list[Parameter]:
        return [each for each in self.parameters if issubclass(each.kind, Fact)]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Handler:
        name = function.__name__
        try:
            hints = get_type_hints(function)
        except NameError as error:
            raise PlanError(f"an annotation of {name} cannot be read: {error}") from None
        returns = members(hints.get("return"))
        gives = [kind for kind in returns if _is_success(kind)]
        others = tuple(kind for kind in returns if kind not in gives)
        if len(gives) != 1 or not all(_is(kind, (Refusal, NotYet, Setback)) for kind in others):
            raise PlanError(
                f"{name} must say in its return annotation which one step or undo it performs,"
                " as in `-> SeatHeld | Refusal`"
            )
        names = inspect.signature(function).parameters
        for each in names.values():
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise PlanError(f"{name} is given `{each.name}` by name: remove the `/` or `*`")
        parameters = tuple(_parameter(name, each, hints.get(each)) for each in names)
        return cls(function, gives[0], _kind(function, parameters, others), parameters, others)


def _is(kind: object, bases: type | tuple[type, ...]) -> bool:
    return isinstance(kind, type) and issubclass(kind, bases)


def _is_success(kind: object) -> bool:
    return _is(kind, Undo) or (_is(kind, Fact) and not _is(kind, Setback))


def _parameter(handler: str, name: str, annotation: Any) -> Parameter:
    kinds = [kind for kind in members(annotation) if kind is not NoneType]
    if len(kinds) != 1 or not _is(kinds[0], (Fact, State, Unwinding, *_CONTEXTS)):
        raise PlanError(
            f"{handler} cannot be given `{name}`: annotate it with a fact of the plan,"
            " or with CallContext, Transaction or Counters"
        )
    return Parameter(name, kinds[0], NoneType in members(annotation))


def _kind(function: Callable[..., Any], given: tuple[Parameter, ...], others: Any) -> Kind:
    name, kinds = function.__name__, [_CONTEXTS[p.kind] for p in given if p.kind in _CONTEXTS]
    if len(kinds) > 1:
        raise PlanError(
            f"{name} may take only one of CallContext, Transaction and Counters: split the step"
        )
    kind = kinds[0] if kinds else Kind.PLAIN
    if inspect.iscoroutinefunction(function) and kind is Kind.PLAIN:
        raise PlanError(
            f"{name} is async, so it must take a CallContext (to call a provider) or a Transaction"
            " (to run SQL). If it does neither, make it a plain `def`"
        )
    if not inspect.iscoroutinefunction(function) and kind is not Kind.PLAIN:
        raise PlanError(f"{name} is {kind.value}, so it must be `async def`")
    if NotYet in others and kind is not Kind.CALL:
        raise PlanError(f"{name} is {kind.value}, and only a provider call can answer NotYet")
    return kind


type _Outcome = Fact | Refusal | NotYet
type _Returned = _Outcome | Awaitable[_Outcome]
type _Given = Fact | State | Unwinding | CallContext | Transaction | Counters | None


class Performs:
    """`Plan.performs`, typed so that mypy refuses a parameter or a result that cannot be."""

    @overload
    def performs[R: _Returned](self, handler: Callable[[], R]) -> Callable[[], R]: ...
    @overload
    def performs[A: _Given, R: _Returned](self, handler: Callable[[A], R]) -> Callable[[A], R]: ...
    @overload
    def performs[A: _Given, B: _Given, R: _Returned](
        self, handler: Callable[[A, B], R]
    ) -> Callable[[A, B], R]: ...
    @overload
    def performs[A: _Given, B: _Given, C: _Given, R: _Returned](
        self, handler: Callable[[A, B, C], R]
    ) -> Callable[[A, B, C], R]: ...
    @overload
    def performs[A: _Given, B: _Given, C: _Given, D: _Given, R: _Returned](
        self, handler: Callable[[A, B, C, D], R]
    ) -> Callable[[A, B, C, D], R]: ...
    @overload
    def performs[A: _Given, B: _Given, C: _Given, D: _Given, E: _Given, R: _Returned](
        self, handler: Callable[[A, B, C, D, E], R]
    ) -> Callable[[A, B, C, D, E], R]: ...
    @overload
    def performs[A: _Given, B: _Given, C: _Given, D: _Given, E: _Given, F: _Given, R: _Returned](
        self, handler: Callable[[A, B, C, D, E, F], R]
    ) -> Callable[[A, B, C, D, E, F], R]: ...
    def performs(self, handler: Callable[..., Any]) -> Callable[..., Any]:
        """Registers the handler of the step or the undo whose fact it returns."""
        self._register(handler)
        return handler

    def _register(self, function: Callable[..., Any]) -> None:
        raise NotImplementedError
