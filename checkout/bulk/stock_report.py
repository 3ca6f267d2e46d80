"""The account of a stock import. Many lines of one kind are summed up in one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC
from itertools import groupby, islice

from checkout.bulk.stock_cells import quoted
from checkout.bulk.stock_import import Outcome, Shortfall
from checkout.bulk.stock_table import Refusal, StockFile
from checkout.bulk.terminal import counted

MAX_LISTED = 10
LIST_THEM = "--verbose lists each"


def account(stock: StockFile, outcome: Outcome, is_verbose: bool) -> Iterator[str]:
    if lines := stock.passed_over:
        yield f"Passed over {counted(len(lines), 'line')} with no SKU or a total: {_ranges(lines)}."
    yield from _refusals(stock.refusals, is_verbose)
    yield from _shortfalls(outcome.shortfalls, is_verbose)
    if outcome.skipped:
        yield (
            f"{counted(outcome.skipped, 'SKU')} skipped, as already set from this file, whose "
            f"import began at {outcome.started_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC. "
            "--again sets them all, which undoes any sales since."
        )
    if stock.refusals and stock.levels:
        yield "Import corrected lines in a file of their own: a changed file sets every SKU again."
    short = f", {len(outcome.shortfalls):,} short" if outcome.shortfalls else ""
    refused = counted(len(stock.refusals), "line")
    yield f"{counted(outcome.updated, 'SKU')} set, {refused} refused{short}."


def _refusals(refusals: Sequence[Refusal], is_verbose: bool) -> Iterator[str]:
    lines_by_kind: defaultdict[str, list[int]] = defaultdict(list)
    for refusal in refusals:
        lines_by_kind[refusal.kind].append(refusal.line)
    for line, reason, kind in refusals:
        lines = lines_by_kind[kind]
        if is_verbose or len(lines) <= MAX_LISTED:
            yield f"line {line}: {reason}"
        elif line == lines[0]:
            like = f"{len(lines):,} lines like it: {_ranges(lines)}"
            yield f"line {line}: {reason} ({like}; {LIST_THEM})"


def _shortfalls(shortfalls: Sequence[Shortfall], is_verbose: bool) -> Iterator[str]:
    is_listed = is_verbose or len(shortfalls) <= MAX_LISTED
    for sku, units, held in shortfalls if is_listed else shortfalls[:1]:
        orders = f", and orders hold {held:,}" if held else ""
        words = (
            f"sku {quoted(sku)} is {units:,} short: its level is {held - units:,}{orders}. "
            "No more is sold until the shortfall is made up"
        )
        if is_listed:
            yield f"{words}."
        else:
            total = counted(sum(each.units for each in shortfalls), "unit")
            yield f"{words} ({len(shortfalls):,} SKUs are short, by {total} in all; {LIST_THEM})."


def _ranges(lines: Sequence[int]) -> str:
    """Such as `2-400, 403`."""
    runs = groupby(enumerate(lines), key=lambda pair: pair[1] - pair[0])
    shown = [[line for _, line in run] for _, run in islice(runs, MAX_LISTED)]
    words = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in shown)
    return words if shown[-1][-1] == lines[-1] else f"{words} and more"
