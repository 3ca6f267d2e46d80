"""What the verifier must be told about a saga, beyond its rules. `checkout.py` is one answer."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from events import Event
from saga_plan.declared import Books
from saga_runtime.decision import Call
from saga_runtime.rulebook import Rulebook

if TYPE_CHECKING:
    from saga_plan.verify.parts import Move, Part


class Subject(Protocol):
    """One run of a saga: its services, how it starts, and what its own business demands."""

    # The first service gives the verdict. The saga waits for the first `members`; the rest are
    # guests, which a user has added.
    books: Books
    members: int
    opening: Event
    opening_request: object  # to the first service, which then publishes `opening`
    timeout_s: float
    # The events by which a guest lets the saga go on, or stops it.
    approval: type[Event]
    veto: type[Event]

    def verdict(self, state: Any) -> str | None:
        """What the first service has decided, if it has."""

    def ending(self, state: Any) -> str:
        """How the saga has ended, in the first service's word."""

    def is_completed(self, state: Any) -> bool: ...

    def cancellations(self) -> Sequence[object]:
        """The requests by which a client can call the saga off."""

    def corrections(self, book: Rulebook[Any]) -> Sequence[object]:
        """The operator's actions that carry data, which this service must then use."""

    def units_needed(self, counter: str) -> int: ...

    def terms(self, call: Call, state: Any) -> Hashable:
        """What a provider is told with this call."""

    def check_move(self, move: "Move") -> str | None: ...

    def check_state(self, parts: Sequence["Part"]) -> str | None: ...
