"""The plan as a table: every rule, what it waits for, and what it may do."""

from typing import Any

from rich.table import Table
from rich.text import Text

from events import Event
from saga_plan.declared import Books, mark, steps
from saga_runtime.decision import Call
from saga_runtime.rulebook import Rulebook

_MARKS = {
    "compensation": ("↩ ", "yellow"),
    "deadline": ("⏱ ", "cyan"),
    "pivot": ("◆ ", "bold magenta"),
    "irreversible": ("■ ", "bold red"),
}


def table(books: Books) -> Table:
    legend = "   ".join(f"{symbol}{name}" for name, (symbol, _) in _MARKS.items())
    plan = Table("service", "rule", "on", "may publish or call", caption=legend)
    for book in books:
        for step in steps([book]):
            triggers, effects = (_cell(book, kinds) for kinds in (step.triggers, step.effects))
            plan.add_row(step.service, step.rule, triggers, effects)
        plan.add_section()
    return plan


def _cell(book: Rulebook[Any], kinds: tuple[type, ...]) -> Text:
    return Text(", ").join(_name(book, kind) for kind in kinds)


def _name(book: Rulebook[Any], kind: type) -> Text:
    symbol, style = _MARKS.get(mark(kind) or "", ("", ""))
    name = kind.__name__
    if issubclass(kind, Call):
        name += "()"
    elif kind in book.outcomes:
        name = f"answer {name}"
    elif not issubclass(kind, Event) and not symbol:
        name = f"request {name}"
    return Text((symbol + name).replace(" ", "\N{NO-BREAK SPACE}"), style)
