"""`saga stock import`: sets stock levels from a file, and reports what did not go in."""

from functools import partial
from pathlib import Path

import uvloop

from checkout.bulk.stock_columns import Choices
from checkout.bulk.stock_file import read_stock
from checkout.bulk.stock_import import Outcome, import_levels
from checkout.bulk.stock_report import account
from checkout.bulk.terminal import progress_bar, say
from checkout.client import CheckoutClient
from saga_runtime.settings import read_environment


def import_file(file: Path, again: bool, is_verbose: bool, **choices: str | None) -> bool:
    """Returns whether every line was accepted, and no SKU is short."""
    stock = read_stock(file, Choices(**choices))
    say(stock.how_read)
    outcome = uvloop.run(_import(stock.levels, again))
    for line in account(stock, outcome, is_verbose):
        say(line)
    return not stock.refusals and not outcome.shortfalls


async def _import(levels: dict[str, int], again: bool) -> Outcome:
    async with CheckoutClient(read_environment()) as client:
        with progress_bar() as progress:
            bar = progress.add_task("Importing", total=len(levels))
            return await import_levels(client, levels, again, partial(progress.advance, bar))
