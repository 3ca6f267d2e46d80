"""`saga stock import`, which is the checkout's own command."""

from pathlib import Path
from typing import Annotated

import typer

from saga_cli.own_commands import own_command

app = typer.Typer()
stock = typer.Typer(no_args_is_help=True, help="Change stock levels.")
app.add_typer(stock, name="stock")


@stock.command("import")
def import_file(
    file: Annotated[Path, typer.Argument(help="CSV with the columns sku and on_hand.")],
) -> None:
    """Set the units on hand of each SKU in a file. Exits 1 if any line is refused."""
    if not own_command("stock", "bulk.stock").import_file(file):
        raise typer.Exit(1)
