import asyncio
from contextlib import closing
from typing import Annotated

import typer
from pydantic_core import to_json
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from saga_cli.console import console
from saga_ops.deployment.checking import require_own_databases
from saga_ops.diagnosis.evidence import Databases
from saga_ops.diagnosis.status import LATE_AFTER_S, MAX_EXPLAINED, Status, read_status
from saga_ops.diagnosis.wording import CAUSES, age, duration, started
from saga_runtime.settings import read_environment
from saga_runtime.values import printable

app = typer.Typer()


@app.command()
def status(
    older_than_s: Annotated[
        float, typer.Option(min=0, max=10**9, help="When a running saga counts as overdue.")
    ] = LATE_AFTER_S,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show each service's backlog, and why sagas are overdue. Exits with 1 on any trouble."""
    report = asyncio.run(_read(older_than_s))
    if as_json:
        print(to_json(report.as_json(), indent=2, ensure_ascii=True).decode())
    else:
        console().print(_services(report))
        if any(own.cdc for own in report.services.values()):
            console().print("", _slots(report))
        console().print(_overdue(report), soft_wrap=True)
    raise typer.Exit(0 if report.ok else 1)


async def _read(older_than_s: float) -> Status:
    await require_own_databases(env := read_environment())
    with closing(Databases(env)) as databases:
        return await read_status(env, databases, older_than_s)


def _services(report: Status) -> Table:
    table = Table("service", box=None, header_style="dim", pad_edge=False)
    for heading in ("replicas", "lag", "oldest unsent", "parked", "escalated", "failing calls"):
        table.add_column(heading, justify="right")
    table.add_column("health", overflow="fold")
    for name, own in report.services.items():
        numbers = [
            own.vitals.replicas,
            own.vitals.lag,
            own.parked,
            own.escalated,
            own.failing_calls,
        ]
        cells = ["?" if number is None else f"{number:,}" for number in numbers]
        cells.insert(2, duration(own.oldest_unsent_s) if own.oldest_unsent_s else "")
        health = Text(printable(own.trouble), "red") if own.trouble else Text("ok", "green")
        table.add_row(name, *cells, health)
    return table


def _slots(report: Status) -> Table:
    table = Table("service", "slot", "connector", box=None, header_style="dim", pad_edge=False)
    for heading in ("slot lag", "WAL kept"):
        table.add_column(heading, justify="right")
    for name, own in report.services.items():
        if slot := own.cdc:
            sizes = (slot.lag_bytes, slot.retained_bytes)
            cells = ["?" if size is None else decimal(size) for size in sizes]
            connector = "connected" if slot.is_connected else "stopped"
            table.add_row(name, slot.name or "none", connector, *cells)
    return table


def _overdue(report: Status) -> Text:
    text = Text(f"\n{report.kafka_trouble}" if report.kafka_trouble else "", "red")
    noun, count = report.noun, report.overdue_sagas
    unread = " and ".join(report.unread_plans)
    unknown = f"Overdue {noun}s are unknown without the {unread} database."
    if not count:
        return Text.assemble(text, "\n", unknown if unread else f"No {noun} is overdue.")
    sampled = f" The oldest {MAX_EXPLAINED:,} are explained." if count > MAX_EXPLAINED else ""
    more = f" More may be, as the {unread} database cannot be read." if unread else ""
    text = Text.assemble(text, (f"\nOverdue {noun}s: {count:,}.{sampled}{more}", "bold"))
    for holdup in report.holdups:
        text.append(f"\n\n{holdup.sagas:,} at {holdup.service}: {CAUSES[holdup.cause]}", "yellow")
        for label, value in {
            **holdup.at_stake.lines,
            "oldest": f"{holdup.example}, {started(noun)} {age(holdup.since)} ago: {holdup.detail}",
            "try": holdup.command,
        }.items():
            text.append(f"\n  {label:<9} {printable(value)}")
    return text
