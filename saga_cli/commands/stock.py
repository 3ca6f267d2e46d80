"""`saga stock import`: set stock levels from a CSV file."""

from pathlib import Path
from typing import Annotated

import typer
import uvloop

from checkout.bulk.files import open_text
from checkout.bulk.stock_file import StockFile, read_stock
from checkout.bulk.stock_import import import_levels
from checkout.bulk.terminal import counted, progress_bar, say
from saga_ops.client import Client
from saga_runtime.errors import OutageError
from saga_runtime.settings import read_environment

app = typer.Typer()
stock = typer.Typer(no_args_is_help=True, help="Change stock levels.")
app.add_typer(stock, name="stock")


@stock.command("import")
def import_file(
    file: Annotated[Path, typer.Argument(help="CSV with the columns sku and on_hand.")],
) -> None:
    """Set the units on hand of each SKU in a file. Exits 1 if any line is refused."""
    with open_text(file) as text:
        table = read_stock(text.readlines())
    if not uvloop.run(_import(table)):
        raise typer.Exit(1)


async def _import(table: StockFile) -> bool:
    updated, refusals = 0, list(table.refusals)
    try:
        async with Client(read_environment()) as client:
            with progress_bar() as progress:
                bar = progress.add_task("Importing", total=len(table.levels))
                async for count, refused in import_levels(client, table.levels):
                    updated += count
                    refusals += refused
                    progress.advance(bar, count)
    except OutageError as error:
        if not updated:
            raise
        raise OutageError(
            f"{error}\nStopped after setting {counted(updated, 'SKU')}: import the file again."
        ) from error
    for refusal in sorted(refusals):
        say(f"line {refusal.line}: {refusal.reason}")
    say(f"{counted(updated, 'SKU')} set, {counted(len(refusals), 'line')} refused.")
    return not refusals
