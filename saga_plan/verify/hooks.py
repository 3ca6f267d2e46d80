"""What a plan's own business demands, beyond the guarantees of every saga."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from saga_runtime.decision import Call
from saga_runtime.facts import Fact
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.samples import sample_of
from saga_runtime.rulebook import Rulebook

if TYPE_CHECKING:
    from saga_plan.verify.moves import Move, Part


class Checks:
    """Subclass it, under this name, in the module `verify` beside a plan. One is made per saga.

    Each `check_` method returns what is wrong, or None.
    """

    contested = "two that compete"  # what the report calls the sagas of `contest`
    # Messages from a service's own routes, which may come at any time. A confirmed saga waits for
    # each of the first for as long as it takes, and any of the second abandons it.
    awaited_requests: Sequence[object] = ()
    abandoning_requests: Sequence[object] = ()

    def __init__(self, opening: Any) -> None:
        self.opening = opening

    @classmethod
    def openings(cls, plan: Plan, guests: Sequence[Rulebook[Any]]) -> list[Fact]:
        """The plan's examples, and the first with each change that an added rulebook asks for."""
        examples = [each for each in plan.examples if type(each) is plan.opening]
        examples = examples or [sample_of(plan.opening)]
        usual = examples[0].model_dump(mode="json")
        changes = (fields for book in guests for fields in book.sample_orders)
        return examples + [
            plan.opening.model_validate_json(to_json({**usual, **c})) for c in changes
        ]

    def corrections(self, book: Rulebook[Any]) -> Sequence[object]:
        """The operator's actions that carry data, which this service must then use."""
        return ()

    def terms(self, call: Call, state: Any) -> Hashable:
        """What a provider is told with this call, if a correction can change that."""
        return None

    def check_move(self, move: Move) -> str | None:
        return None

    def check_state(self, parts: Sequence[Part]) -> str | None:
        """The first part is the plan's own service's."""
        return None

    def contest(self, fresh: Sequence[Part], moves: Iterable[Move]) -> int:
        """Explores sagas that compete, from one's moves. Counts states, or raises `BreachError`."""
        return 0
