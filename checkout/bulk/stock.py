"""`saga stock import`: sets stock levels from a CSV file, and reports what was refused."""

from pathlib import Path

import uvloop

from checkout.bulk.files import open_text
from checkout.bulk.stock_file import StockFile, read_stock
from checkout.bulk.stock_import import import_levels
from checkout.bulk.terminal import counted, progress_bar, say
from checkout.client import CheckoutClient
from saga_runtime.errors import OutageError
from saga_runtime.settings import read_environment


def import_file(file: Path) -> bool:
    """Returns whether every line was accepted."""
    with open_text(file) as text:
        table = read_stock(text.readlines())
    return uvloop.run(_import(table))


async def _import(table: StockFile) -> bool:
    updated, refusals = 0, list(table.refusals)
    try:
        async with CheckoutClient(read_environment()) as client:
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
