"""`saga place`: places the orders in a JSON Lines file, and reports on each."""

import json
import sys
from pathlib import Path
from typing import TextIO

import uvloop

from checkout.bulk.files import open_text
from checkout.bulk.order_file import count_orders, read_orders
from checkout.bulk.outcomes import Result, Tally
from checkout.bulk.placing import place_all
from checkout.bulk.terminal import progress_bar, say
from checkout.client import CheckoutClient
from saga_ops.client import MAX_WAIT_S
from saga_runtime.errors import UserError
from saga_runtime.settings import read_environment
from saga_runtime.values import printable


def place_file(file: Path, wait: bool, as_json: bool) -> bool:
    """Returns whether any order was accepted."""
    tally, account = Tally(), sys.stderr if as_json else sys.stdout
    try:
        with open_text(file) as text:
            uvloop.run(_place(text, MAX_WAIT_S if wait else 0, as_json, tally))
    except BaseException:
        if tally.outcomes:
            say(tally.summary(), account)
            say("Stopped early, and later lines may be placed too. It is safe to rerun.", account)
        raise
    if not tally.outcomes:
        raise UserError(f"{file} is empty")
    say(tally.summary(), account)
    return bool(tally.accepted)


async def _place(file: TextIO, wait_s: float, as_json: bool, tally: Tally) -> None:
    with progress_bar() as progress:
        bar = progress.add_task("Placing", total=count_orders(file))

        def report(result: Result) -> None:
            tally.add(result)
            progress.advance(bar)
            if as_json:
                print(json.dumps(result._asdict()))
            elif result.outcome in ("refused", "duplicate", "running"):
                say(_in_words(result))

        async with CheckoutClient(read_environment()) as client:
            await place_all(client, read_orders(file), wait_s, report)


def _in_words(result: Result) -> str:
    order = f" (order {printable(result.order_id, limit=128)})" if result.order_id else ""
    words = "is still running" if result.outcome == "running" else result.detail
    return f"line {result.line}{order}: {words}"
