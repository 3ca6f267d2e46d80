import gc
import time

import typer

from saga_cli.arguments import Participants
from saga_cli.console import console
from saga_plan.participants import rulebooks
from saga_plan.verify import verdict

app = typer.Typer()


@app.command()
def verify(participants: Participants = None) -> None:
    """Explore the ways that a saga can go, and check the guarantees in each state."""
    books, out, started_at = rulebooks(participants or []), console(), time.monotonic()
    gc.disable()  # every state is kept, so there is nothing to collect
    result = verdict.verify(books)
    for flaw in result.flaws:
        out.print(f"✗ {flaw}", style="bold red", soft_wrap=True)
    if result.breach:
        out.print(f"✗ {result.breach.what}", style="bold red", soft_wrap=True)
        out.print(result.breach.as_table())
    if not result.ok:
        raise typer.Exit(1)
    out.print(
        f"{result.states:,} states of {result.orders} sample orders, and"
        f" {result.contested_states:,} of two that compete for the last units, in"
        f" {time.monotonic() - started_at:.1f} s.",
        f"Bounds: {verdict.BOUNDS}",
        sep="\n",
        soft_wrap=True,
    )
    if result.unchecked:
        rules = " and ".join(result.unchecked)
        out.print(f"Not checked, as nobody here publishes the event: {rules}.", soft_wrap=True)
    names = ", ".join(book.service for book in books)
    out.print(f"✓ The guarantees hold for {names}, within these bounds.", style="bold green")
