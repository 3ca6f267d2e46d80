"""A trace as a table. Every cell is `Text`, so nothing in an order can pass for markup."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from checkout.money import money
from saga_ops.diagnosis.wording import CAUSES, MONEY, age, duration
from saga_ops.trace.story import Trace, TracedEvent
from saga_runtime.values import printable

_LINES_SHOWN = 3
_ENDING_STYLES = {"COMPLETED": "green", "FAILED": "red"}


def timeline(trace: Trace) -> RenderableType:
    title = Text(f"Order {printable(trace.order_id)}", "bold")
    if trace.status:
        style = _ENDING_STYLES.get(trace.saga or "", "yellow")
        title.append(f"  {trace.status}, saga {trace.saga}", style)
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
        facts = "duplicate" if event.duplicate else ", ".join(key_facts(event))
        cells = (f"{event.time:%H:%M:%S.%f}"[:-3], gap, event.service, name, facts)
        table.add_row(*(Text(printable(cell)) for cell in cells), style=_style(event))
        latest = max(latest or event.time, event.time)
    notes = [Text(printable(note), "yellow") for note in trace.notes]
    return Group(title, *([table] if trace.events else []), *_explanation(trace), *notes)


def _style(event: TracedEvent) -> str:
    if event.duplicate:
        return "dim"
    if event.compensation:
        return "yellow"
    return "red" if "unwinding" in (event.data or {}) else ""


def _explanation(trace: Trace) -> Iterator[Text]:
    if waiting := trace.waiting:
        owed = f"Waiting {age(waiting.since)} for {waiting.event} at {waiting.service}"
        yield Text(printable(f"{owed}: {CAUSES[waiting.cause]}."), "bold yellow")
        for label, line in (
            ("why", waiting.detail),
            ("money", MONEY[trace.money]),
            ("try", waiting.command),
        ):
            yield Text(f"  {label:<6} {printable(line)}")


def key_facts(event: TracedEvent) -> Iterator[str]:
    if event.data is None:
        yield "not a JSON object"
        return
    with suppress(KeyError, TypeError, ArithmeticError, ValueError):  # malformed: see --json
        yield from _facts_in(event.data, event)


def _facts_in(data: dict[str, Any], event: TracedEvent) -> Iterator[str]:
    if data.get("attempt"):
        yield f"repeat {data['attempt']}"
    for line in data.get("items", [])[:_LINES_SHOWN]:
        yield f"{line['quantity']} × {line['sku']}"
    if more := data.get("items", [])[_LINES_SHOWN:]:
        yield f"{len(more):,} more"
    if "amount_minor" in data:
        yield money(data["amount_minor"], data["currency"])
    if "ship_to" in data:
        yield f"to {data['ship_to']['country']}"
    if "unwinding" in data and (not event.compensation or event.type == "OrderCancelled"):
        yield str(data["unwinding"]["reason"])
    if "tracking_code" in data:
        yield str(data["tracking_code"])
