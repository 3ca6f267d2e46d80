"""A breach, and the steps that lead to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from saga_plan.verify.deeds import reason_of
from saga_plan.verify.ledger import in_words
from saga_plan.verify.moves import PLENTY, Move, is_reminder
from saga_runtime.decision import DeadlinePassed
from saga_runtime.facts import Fact
from saga_runtime.protocol.rows import Performed, Signal
from saga_runtime.resolutions import Resolution
from saga_testing.turn import Answer


class Loss(NamedTuple):
    reader: str
    event: Fact


@dataclass
class BreachError(Exception):
    what: str
    path: Sequence[Move | Loss]
    sagas: list[str] | None = None  # whose step each is, where there are two

    def as_table(self) -> Table:
        headings = "", "saga", "service", "on", "publishes or calls"
        table = Table(*headings, box=None, header_style="dim")
        for number, step in enumerate(self.path):
            saga_id = self.sagas[number] if self.sagas else "A"
            table.add_row(str(number + 1), saga_id, *map(Text, _cells(step)))
        return table


def _name(outcome: object) -> str:
    return type(outcome.fact if isinstance(outcome, Performed) else outcome).__name__


def _cells(step: Move | Loss) -> tuple[str, str, str]:
    if isinstance(step, Loss):
        return step.reader, f"{step.event.step} is lost", ""
    match step.message:
        case Fact() as event:
            on = event.step
        case Answer():
            on = f"answer {_name(step.message.outcome)}"
        case Signal(name, outcome):
            on = f"signal {name}" + (", refused" if reason_of(outcome) is not None else "")
        case DeadlinePassed():
            on = "⏱ no reply yet" if is_reminder(step.message) else "⏱ deadline"
        case action if isinstance(action, Resolution):
            given = getattr(action, "fields", {})
            on = " with ".join([f"operator's {step.trigger.__name__}", *given])
        case _:
            on = f"request {step.trigger.__name__}"
    if step.available and PLENTY not in step.available.values():
        on += f" ({in_words(step.available.items())} available)"
    effects = (e.step if isinstance(e, Fact) else f"{e}" for e in step.effects)
    return step.before.service, on, ", ".join(effects)
