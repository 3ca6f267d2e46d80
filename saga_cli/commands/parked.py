import asyncio
import getpass
import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer
from pydantic_core import to_json
from rich.table import Table
from rich.text import Text

from saga_cli.console import console
from saga_ops.client import Client, Json
from saga_ops.deployment.checking import require_own_databases
from saga_ops.parked.actions import act, parse_fields
from saga_ops.parked.items import Item, Ref, read_details, read_items
from saga_ops.plans import noun_in
from saga_runtime.errors import OutageError, UserError
from saga_runtime.settings import read_environment, require_service, services_in
from saga_runtime.values import printable

app = typer.Typer()
parked = typer.Typer(no_args_is_help=True, help="See and resolve what waits for an operator.")
app.add_typer(parked, name="parked")

Ids = Annotated[list[str], typer.Argument(help="As shown by `saga parked list`.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what it would do, and do nothing.")]
Note = Annotated[str, typer.Option(help="Why. It is recorded with the action.")]
By = Annotated[str | None, typer.Option(help="Who is acting. By default, your login name.")]
_AT_ONCE = 32


@parked.command("list")
def list_items(
    limit: Annotated[int, typer.Option(min=1, help="For each service, oldest first.")] = 100,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """List parked and blocked events, escalations, failing calls, and what Kafka refuses."""
    items, is_whole = asyncio.run(_everything(limit))
    noun = noun_in(read_environment())
    if as_json:
        print(to_json([item.as_json(noun) for item in items], indent=2, ensure_ascii=True).decode())
    elif items:
        console().print(_table(items, noun))
        for line in _ways_out(items):
            print(printable(line))
    elif is_whole:
        print("Nothing needs attention.")
    raise typer.Exit(0 if is_whole else 2)


@parked.command()
def show(item: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Show one in full, with the actions that it takes and those already taken on its saga."""
    details = asyncio.run(read_details(read_environment(), Ref.parse(item)))
    print(to_json(details, indent=2, ensure_ascii=True).decode())


@parked.command()
def retry(
    ids: Annotated[list[str] | None, typer.Argument(help="As shown by `saga parked list`.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every parked event.")] = False,
    ship_to: Annotated[
        str | None, typer.Option(help="An order's corrected address, as JSON.")
    ] = None,
    dry_run: DryRun = False,
    note: Note = "",
    by: By = None,
) -> None:
    """Apply a parked event again, try an escalated step now, or ask for a verdict again."""
    if every == bool(ids) or (ship_to and len(ids or []) != 1):
        raise UserError("give either ids or --all, and --ship-to with exactly one id")
    try:
        correction = {"ship_to": json.loads(ship_to)} if ship_to else {}
    except ValueError as error:
        raise UserError(f"--ship-to is not JSON: {error}") from None
    items, is_whole = asyncio.run(_everything(None)) if every else ([], True)
    chosen = ids or [item.id for item in items if item.kind == "parked"]
    if is_whole and not chosen:
        print("No event is parked. An escalation is retried by its id.")
    _act(chosen, "retry", dry_run, note, by, correction)
    raise typer.Exit(0 if is_whole else 2)


@parked.command()
def discard(ids: Ids, dry_run: DryRun = False, note: Note = "", by: By = None) -> None:
    """Drop a parked event, and apply those that wait behind it."""
    _act(ids, "discard", dry_run, note, by, {})


@parked.command()
def done(
    item: Annotated[str, typer.Argument(metavar="ID")],
    fields: Annotated[
        str | None, typer.Option(help="The fields of the step's fact, as a JSON object.")
    ] = None,
    tracking_code: Annotated[
        str | None, typer.Option(help="Of an order's label that was bought by hand.")
    ] = None,
    dry_run: DryRun = False,
    note: Note = "",
    by: By = None,
) -> None:
    """Record that an escalated step or undo was done by hand."""
    given = parse_fields(fields, "--fields")
    given |= {} if tracking_code is None else {"tracking_code": tracking_code}
    _act([item], "done", dry_run, note, by, given)


@parked.command()
def abandon(ids: Ids, dry_run: DryRun = False, note: Note = "", by: By = None) -> None:
    """Give up on an escalated saga, and undo what can be undone."""
    _act(ids, "abandon", dry_run, note, by, {})


async def _everything(limit: int | None) -> tuple[list[Item], bool]:
    """The items, and whether every database answered."""
    env, items, is_whole = read_environment(), list[Item](), True
    await require_own_databases(env)
    for service in services_in(env):
        try:
            items += (found := await read_items(env, service, limit=limit))
            if len(found) == limit:
                print(f"{service} may have more: raise --limit", file=sys.stderr)
        except OutageError as outage:
            print(f"error: {outage}", file=sys.stderr)
            is_whole = False
    return items, is_whole


def _table(items: Sequence[Item], noun: str) -> Table:
    table = Table(box=None, header_style="dim")
    for heading in ("id", "kind", noun, "since (UTC)", "cause"):
        table.add_column(heading, overflow="fold")
    for item in items:
        cause = item.cause + (f" ({item.followers} more behind it)" if item.followers else "")
        cause += f"; its {noun}'s deadline has passed, and waits for it" * item.holds_deadline
        cells = (item.id, item.kind, item.saga_id or "", f"{item.since:%Y-%m-%d %H:%M:%S}", cause)
        table.add_row(*(Text(printable(cell, limit=600)) for cell in cells))
    return table


def _ways_out(items: Sequence[Item]) -> Iterator[str]:
    ids_by_verbs = defaultdict[tuple[str, ...], list[str]](list)
    for item in items:
        if item.kind == "escalated" and item.remedy.verbs:
            ids_by_verbs[item.remedy.verbs].append(item.id)
    for verbs, (first, *others) in ids_by_verbs.items():
        subject = f"{first} and {len(others):,} more take" if others else f"{first} takes"
        yield f"{subject}: {', '.join(verbs)}"
    if any(item.kind == "provider" for item in items):
        yield "A failing provider call is retried by itself: mend its cause, and it clears."


def _act(ids: list[str], verb: str, dry_run: bool, note: str, by: str | None, more: Json) -> None:
    env, refs = read_environment(), [Ref.parse(text) for text in ids]
    body = {"operator": by or getpass.getuser(), "note": note, "dry_run": dry_run} | more

    async def act_on_all() -> list[bool]:
        await require_own_databases(env)
        turns = asyncio.Semaphore(_AT_ONCE)

        async def act_on(ref: Ref) -> bool:
            try:
                require_service(env, ref.service)
                async with turns:
                    print(printable(f"{ref}: {await act(client, ref, verb, body)}"))
            except (UserError, OutageError) as refusal:
                print(printable(f"error: {ref}: {refusal}", limit=1000), file=sys.stderr)
                return False
            return True

        async with Client(env) as client:
            return await asyncio.gather(*map(act_on, refs))

    if not all(asyncio.run(act_on_all())):
        raise typer.Exit(1)
