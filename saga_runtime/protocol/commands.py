"""What the plan's own service sends under orchestration. The replies are the steps' own facts."""

from typing import Annotated, Any

from saga_runtime.facts import Fact, Setback
from saga_runtime.masking import IsSecret


class Command(Fact):
    """Asks one service for one thing. A repeat is answered from that service's record."""

    @property
    def wants_answer(self) -> bool:
        return self.attempt > 0


class StepCommand(Command):
    """Take this step, unless it has been taken or called off."""

    # On a repeat, the saga's earlier facts by name, in case the service has missed one.
    facts: dict[str, Annotated[Any, IsSecret]] | None = None


class UndoCommand(Command, Setback):
    """Undo this step, or never take it."""
