"""`saga place`, which is the checkout's own command."""

from pathlib import Path
from typing import Annotated

import typer

from saga_cli.own_commands import own_command
from saga_ops.client import MAX_WAIT_S

app = typer.Typer()


@app.command()
def place(
    file: Annotated[Path, typer.Argument(help="One body for POST /orders on each line.")],
    wait: Annotated[
        bool, typer.Option("--wait", help=f"Wait up to {MAX_WAIT_S} s for each order's outcome.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON object for each line of the file.")
    ] = False,
) -> None:
    """Place every order in a file. Exits 0 despite refused lines, unless all were refused."""
    if not own_command("place", "bulk.place").place_file(file, wait, as_json):
        raise typer.Exit(1)
