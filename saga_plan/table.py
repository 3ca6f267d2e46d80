"""A plan as a table of its steps, and hand-written participants as a table of their rules."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from rich.table import Table
from rich.text import Text

from saga_plan.declared import Books, mark, mark_of, steps
from saga_runtime.app import App
from saga_runtime.decision import Call, DeadlinePassed
from saga_runtime.facts import Driver, Fact
from saga_runtime.protocol.handlers import Kind
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.position import Positions
from saga_runtime.protocol.steps import Step
from saga_runtime.rulebook import Rulebook

_MARKS = {
    "compensation": ("↩ ", "yellow"),
    "deadline": ("⏱ ", "cyan"),
    "pivot": ("◆ ", "bold magenta"),
    "irreversible": ("■ ", "bold red"),
}
_LEGEND = "   ".join(f"{symbol}{name}" for name, (symbol, _) in _MARKS.items())
_KINDS = {Kind.CALL: "provider call", Kind.SQL: "SQL", Kind.PLAIN: "plain function"}


def plan_table(app: App, plan: Plan, driver: Driver = "choreography") -> Table:
    """Steps that share a number run side by side."""
    title = f"{plan.name}, version {plan.version}"
    if plan.earlier:
        title += f" (also runs {', '.join(str(each.version) for each in plan.earlier)})"
    if is_orchestrated := driver == "orchestration":
        title += f", orchestrated by {plan.owner}"
    table = Table("", "service", "does", "publishes", "undo", "notes", title=title, caption=_LEGEND)
    for column in table.columns:
        column.overflow = "fold"  # a narrow terminal must not cut a name short
    table.add_row("", plan.owner, "starts", plan.opening.__name__, "", _deadline(plan))
    deciding = plan.pivot or plan.steps[-1]
    for number, stage in enumerate(plan.stages, start=1):
        if is_orchestrated:
            table.add_row(str(number), plan.owner, "commands", *_commands(plan, stage), style="dim")
        for step in stage:
            table.add_row(
                str(number),
                step.service,
                _marked(_performer(app, plan, step, step.fact), mark_of(step, plan)),
                step.name,
                _marked(step.undone.__name__, "compensation") if step.undone else "",
                "; ".join(_notes(plan, step, len(stage) > 1)),
            )
        if deciding in stage:
            table.add_row("", plan.owner, "confirms", plan.facts.confirmed.__name__)
    return table


def rules_table(books: Books) -> Table:
    table = Table("service", "rule", "on", "may publish or call", title="Other participants")
    for book in books:
        for step in steps([book]):
            triggers, effects = (_cell(book, kinds) for kinds in (step.triggers, step.effects))
            table.add_row(step.service, step.rule, triggers, effects)
        table.add_section()
    return table


def _commands(plan: Plan, stage: Sequence[Step]) -> Iterator[str]:
    for command_for in (plan.command_for, plan.undo_command_for):
        yield "\n".join(kind.__name__ for step in stage if (kind := command_for(step)))


def _performer(app: App, plan: Plan, step: Step, kind: type[Fact]) -> str:
    member = app.member(plan, step.service)
    if isinstance(member, Positions) and kind in member.own_calls:
        return f"{member.own_calls[kind].__name__}()"
    handler = plan.handler_for(kind)
    return f"{handler.name}()" if handler and not step.signal else "waits"


def _notes(plan: Plan, step: Step, is_together: bool) -> Iterator[str]:
    if step.signal:
        yield f"signal, within {_duration(step.timeout_s)}" if step.timeout_s else "signal"
    elif handler := plan.handler_for(step.fact):
        yield _KINDS[handler.kind]
    if is_together:
        yield "side by side"
    if step.when:
        yield "only if its `when` is true"
    if step is plan.pivot and not step.undone:
        yield "never undone"
    if step.replaces and step.replaces is not step.undone:
        yield f"its undo replaces {step.replaces.__name__}"
    if step.refusal:
        yield f"or {step.refusal.__name__}"


def _deadline(plan: Plan) -> Text:
    is_own = "timeout_s" in plan.opening.model_fields
    limit = "its `timeout_s`" if is_own else _duration(plan.timeout_s)
    return _marked(DeadlinePassed.__name__, "deadline") + f" after {limit}"


def _duration(seconds: float) -> str:
    if seconds < 3600:
        return f"{seconds:g} s"
    return str(timedelta(seconds=seconds)).removesuffix(", 0:00:00")


def _cell(book: Rulebook[Any], kinds: tuple[type, ...]) -> Text:
    return Text(", ").join(_name(book, kind) for kind in kinds)


def _name(book: Rulebook[Any], kind: type) -> Text:
    name = kind.__name__
    if issubclass(kind, Call):
        name += "()"
    elif kind in book.outcomes:
        name = f"answer {name}"
    elif not issubclass(kind, Fact) and not mark(kind):
        name = f"request {name}"
    return _marked(name, mark(kind))


def _marked(name: str, meaning: str | None) -> Text:
    symbol, style = _MARKS.get(meaning or "", ("", ""))
    return Text((symbol + name).replace(" ", "\N{NO-BREAK SPACE}"), style)
