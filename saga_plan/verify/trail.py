"""A breach, and the steps that lead to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from saga_plan.verify.ledger import in_words
from saga_plan.verify.parts import PLENTY, Move
from saga_runtime.decision import DeadlinePassed
from saga_runtime.facts import Fact
from saga_runtime.resolutions import Resolution
from saga_testing.turn import Answer


class Loss(NamedTuple):
    reader: str
    event: Fact


@dataclass
class BreachError(Exception):
    what: str
    path: Sequence[Move | Loss]
    orders: list[str] | None = None  # whose step each is, where there are two

    def as_table(self) -> Table:
        headings = "", "order", "service", "on", "publishes or calls"
        table = Table(*headings, box=None, header_style="dim")
        for number, step in enumerate(self.path):
            order_id = self.orders[number] if self.orders else "A"
            table.add_row(str(number + 1), order_id, *map(Text, _cells(step)))
        return table


def _cells(step: Move | Loss) -> tuple[str, str, str]:
    if isinstance(step, Loss):
        return step.reader, f"{step.event.step} is lost", ""
    match step.message:
        case Fact() as event:
            on = event.step
        case Answer():
            on = f"answer {step.trigger.__name__}"
        case DeadlinePassed():
            on = "⏱ deadline"
        case action if isinstance(action, Resolution):
            given = [name for name, value in vars(action).items() if value]
            on = " with ".join([f"operator's {step.trigger.__name__}", *given])
        case _:
            on = f"request {step.trigger.__name__}"
    if step.available and PLENTY not in step.available.values():
        on += f" ({in_words(step.available.items())} available)"
    effects = (e.step if isinstance(e, Fact) else f"{e}" for e in step.effects)
    return step.before.book.service, on, ", ".join(effects)
