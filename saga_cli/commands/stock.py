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
    file: Annotated[Path, typer.Argument(help="CSV or .xlsx, with SKUs and their quantities.")],
    sku_column: Annotated[str | None, typer.Option(help="The header of the SKUs.")] = None,
    quantity_column: Annotated[
        str | None, typer.Option(help="The header of the units on hand.")
    ] = None,
    location_column: Annotated[
        str | None, typer.Option(help="A header of locations, over which a SKU is summed.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="The workbook's sheet to read.")] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Also set the SKUs that this file has already set.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="List every refused line and every shortfall.")
    ] = False,
) -> None:
    """Set the units on hand of each SKU in a file. Exits 1 on a refused line or a shortfall."""
    if not own_command("stock", "bulk.stock").import_file(
        file,
        again,
        verbose,
        sku_column=sku_column,
        quantity_column=quantity_column,
        location_column=location_column,
        sheet=sheet,
    ):
        raise typer.Exit(1)
