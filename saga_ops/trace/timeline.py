"""A trace as a table. Every cell is `Text`, so nothing in a saga can pass for markup."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from saga_ops.diagnosis.wording import CAUSES, age, duration
from saga_ops.trace.events import TracedEvent
from saga_ops.trace.story import Trace
from saga_runtime.values import printable

_ENDING_STYLES = {"COMPLETED": "green", "FAILED": "red"}


def timeline(trace: Trace, with_command: bool = True) -> RenderableType:
    """With its command, print it with `crop=False`, as that line may be wider than the screen."""
    title = Text(f"{trace.noun.capitalize()} {printable(trace.saga_id)}", "bold")
    if trace.status:
        style = _ENDING_STYLES.get(trace.saga or "", "yellow")
        title.append(f"  {trace.status}, saga {trace.saga}", style)
    if trace.version:
        title.append(f"  version {trace.version} of {trace.plan}", "not bold")
    if trace.events:
        title.append(f"  {trace.events[0].time:%Y-%m-%d} UTC", "not bold dim")
    table = Table(box=None, header_style="dim")
    table.add_column("time", no_wrap=True)
    table.add_column("gap", no_wrap=True, justify="right")
    table.add_column("service", no_wrap=True)
    table.add_column("event", no_wrap=True)
    table.add_column("facts", overflow="fold")
    latest = None
    for event in trace.events:
        gap = (
            f"+{duration((event.time - latest).total_seconds())}"
            if latest and not event.duplicate
            else ""
        )
        name = f"↩ {event.type}" if event.compensation else event.type
        cells = (f"{event.time:%H:%M:%S.%f}"[:-3], gap, event.service, name, event.key_facts)
        table.add_row(*(Text(printable(cell)) for cell in cells), style=_style(event))
        latest = max(latest or event.time, event.time)
    notes = [Text(printable(note), "yellow") for note in trace.notes]
    command = [suggestion(trace.waiting.command)] if trace.waiting and with_command else []
    tables = [table] * bool(trace.events) + [_log_of_steps(trace)] * bool(trace.steps)
    children = (part for child in trace.children for part in ("", timeline(child, with_command)))
    return Group(title, *tables, *_explanation(trace), *command, *notes, *children)


def suggestion(command: str) -> Text:
    """It is never folded or cut short, so that it can be pasted."""
    return Text(f"  try    {printable(command, len(command))}", no_wrap=True, overflow="ignore")


def _log_of_steps(trace: Trace) -> Table:
    table = Table("service", "step", "the orchestrator's log", box=None, header_style="dim")
    for names, statuses in trace.statuses_by_step().items():
        table.add_row(*(Text(printable(cell)) for cell in (*names, " → ".join(statuses))))
    return table


def _style(event: TracedEvent) -> str:
    if event.duplicate or event.mark == "command":
        return "dim"
    if event.compensation:
        return "yellow"
    return "red" if "unwinding" in (event.data or {}) else ""


def _explanation(trace: Trace) -> Iterator[Text]:
    if waiting := trace.waiting:
        owed = f"Waiting {age(waiting.since)} for {waiting.event} at {waiting.service}"
        yield Text(printable(f"{owed}: {CAUSES[waiting.cause]}."), "bold yellow")
        lines = {"why": waiting.detail, **trace.addition.lines}
        for label, line in lines.items():
            yield Text(f"  {label:<6} {printable(line, limit=1000)}")
