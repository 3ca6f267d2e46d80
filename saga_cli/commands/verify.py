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
    """Explore every way that a saga can go, and check the guarantees in each state."""
    books, out, started_at = rulebooks(participants or []), console(), time.monotonic()
    gc.disable()  # every state is kept, so there is nothing to collect
    result = verdict.verify(books)
    for flaw in result.flaws:
        out.print(f"✗ {flaw}", style="bold red", soft_wrap=True)
    if result.breach:
        out.print(f"✗ {result.breach.what}", style="bold red", soft_wrap=True)
        out.print(verdict.as_trace(result.breach))
    for gap in result.unexplored:
        out.print(f"Not explored: {gap}", style="yellow", soft_wrap=True)
    out.print(
        f"{result.states:,} states of one order, and {result.contested_states:,} of two that"
        f" compete for the last unit, in {time.monotonic() - started_at:.1f} s.",
        f"Bounds: {verdict.BOUNDS}",
        sep="\n",
        soft_wrap=True,
    )
    if result.ok:
        names = ", ".join(book.service for book in books)
        out.print(f"✓ The guarantees hold for {names}.", style="bold green")
    raise typer.Exit(0 if result.ok else 1)
