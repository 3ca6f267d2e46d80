"""The vocabulary of rules: what they are given, and what they give back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from saga_runtime.facts import Fact
from saga_runtime.values import printable


@dataclass(frozen=True, kw_only=True)
class State:
    """What one service knows of one order. Each field is a column; the defaults mean "nothing"."""

    order_id: str
    # Why a person should look at this order. The rule that gets it moving again clears this.
    escalation: str | None = None

    @property
    def is_open(self) -> bool:
        """Whether the service still holds or awaits anything. Closing cancels the deadline."""
        return False

    @property
    def exists(self) -> bool:
        """False for a state that must not be stored, though its rule may still publish."""
        return True


if TYPE_CHECKING:
    from dataclasses import replace as replace  # so that the fields are checked
else:

    def replace(state, /, **changes):
        """`dataclasses.replace` for a `State`, at a fifth of the cost."""
        changed = object.__new__(type(state))
        vars(changed).update(vars(state), **changes)
        if len(vars(changed)) != len(vars(state)):
            raise TypeError(f"{type(state).__name__} has no {changes.keys() - vars(state).keys()}")
        return changed


class Role(Enum):
    """What a call means for the saga. `saga flow` marks it, and `saga verify` holds it to that."""

    HOLD = "hold"  # must end in a step forward, or in an undo
    PIVOT = "pivot"
    IRREVERSIBLE = "irreversible"  # must wait for the order's verdict
    UNDO = "undo"
    OTHER = "other"


@dataclass(frozen=True)
class Call:
    """The intent to ask a provider for something. An order has one at a time in each service.

    It is made after the commit, and made again until it has an outcome, which goes to a rule.
    A subclass that is a frozen dataclass may add fields, which are stored with it.
    """

    role: ClassVar[Role] = Role.OTHER
    ends: ClassVar[type[Call] | None] = None  # the earlier call whose effect it uses or undoes
    outcomes: ClassVar[tuple[object, ...]] = ()  # an example of each answer, success first
    in_transaction: ClassVar[bool] = False  # it is SQL, and runs in the batch that opens it

    # Raised only after a final refusal: an unknown outcome must be settled under the same key.
    attempt: int = 0
    wait_s: float = field(default=0, compare=False)  # before it is made

    def __str__(self) -> str:
        return f"{type(self).__name__}#{self.attempt}"

    def key(self, order_id: str) -> str:
        """The idempotency key."""
        return f"{order_id}/{self}"


class CallContext(NamedTuple):
    key: str
    is_repeat: bool  # whether an earlier try may have reached the provider
    # The deployment's id, for a key that must be unique in an account that deployments share.
    # None if release 0.1.0 opened the call, which must keep the key that it began with.
    deployment: str | None = None


@dataclass(frozen=True)
class Refusal:
    """A provider's final no, in its own words."""

    reason: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", printable(self.reason))


@dataclass(frozen=True)
class DeadlinePassed:
    """The order's deadline fell due, and the service has read every event published before then."""

    age_s: float = field(default=float("inf"), compare=False)  # since the service first stored it


# Units free to be held, by counter. A counter that does not exist is left out.
Available = Mapping[str, int]


class Adjustment(NamedTuple):
    """A change to counters that orders share. It is relative, so that changes commute."""

    units: Mapping[str, int]
    held_sign: int
    total_sign: int

    def add_to(self, changes: dict[str, tuple[int, int]]) -> None:
        """`changes` has the change in (held, total) so far, by counter."""
        for key, units in self.units.items():
            held, total = changes.get(key, (0, 0))
            changes[key] = (held + self.held_sign * units, total + self.total_sign * units)


def take(units: Mapping[str, int]) -> Adjustment:
    return Adjustment(units, +1, 0)


def give_back(units: Mapping[str, int]) -> Adjustment:
    return Adjustment(units, -1, 0)


def use_up(units: Mapping[str, int]) -> Adjustment:
    return Adjustment(units, -1, -1)


def restore(units: Mapping[str, int]) -> Adjustment:
    """Undoes `use_up`."""
    return Adjustment(units, 0, +1)


@dataclass(init=False, slots=True)
class Decision[S: State, Effect: Fact | Call]:
    """A rule's result, all of which commits or none.

    `Decision[Payment, Capture | PaymentVoided]` declares which events and calls may come out.
    A `deadline_s` replaces the order's deadline; without one, it stands.
    """

    state: S
    effects: tuple[Effect, ...]
    deadline_s: float | None
    adjust: Adjustment | list[Adjustment] | None

    def __init__(
        self,
        state: S,
        *effects: Effect,
        deadline_s: float | None = None,
        adjust: Adjustment | list[Adjustment] | None = None,
    ) -> None:
        self.state = state
        self.effects = effects
        self.deadline_s = deadline_s
        self.adjust = adjust


type AnyDecision[S: State] = Decision[S, Fact | Call]


def doubling_s(first_s: float, attempt: int, cap_s: float = 300) -> float:
    return min(first_s * (1 << min(attempt, 30)), cap_s)


def overdue_after_s(timeout_s: float) -> float:
    """When a participant's hold is overdue: the order's deadline, plus time to hear of it."""
    return timeout_s + max(timeout_s / 10, 5)
