"""Turns the rows of a stock file into one level for each SKU."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from checkout.bulk.stock_cells import RowError, quoted, read_on_hand, read_sku
from checkout.bulk.stock_columns import Columns, plain_names
from saga_runtime.errors import UserError
from saga_runtime.values import MAX_INTEGER

TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|all locations):?", re.IGNORECASE)
# What other alphabets, and UTF-8, turn into when they are read as Windows-1252.
GARBLED = re.compile(r"[^\x00-\x7f]{3}|[ÂÃ][^\x00-\x7fÀ-ÿ]")
JOINER = "\x1f"


class Row(NamedTuple):
    line: int
    cells: list[str]
    fault: RowError | None = None


class Table(NamedTuple):
    columns: Columns
    header_line: int
    rows: Iterable[Row]
    source: str = ""  # the sheet or the encoding, if it is worth saying
    is_windows_1252: bool = False


class Refusal(NamedTuple):
    line: int
    reason: str
    kind: str


class Entry(NamedTuple):
    line: int
    on_hand: int
    # Each is several cells joined, which takes less memory than a tuple.
    location: str
    unknown: str


@dataclass
class StockFile:
    how_read: str
    levels: dict[str, int] = field(default_factory=dict)
    refusals: list[Refusal] = field(default_factory=list)
    passed_over: list[int] = field(default_factory=list)  # lines that are not about a SKU

    def refuse(self, line: int, error: RowError) -> None:
        self.refusals.append(Refusal(line, str(error), error.kind))


def read_levels(table: Table) -> StockFile:
    columns = table.columns
    stock = StockFile(f"Read {table.source}{columns.in_words()}.")
    first: dict[str, Entry] = {}
    repeated: dict[str, list[Entry]] = {}
    incomplete: set[str] = set()
    header, total = plain_names(columns.titles), 0
    for row in table.rows:
        cells, sku = row.cells + [""] * (len(header) - len(row.cells)), None
        try:
            if _is_about_no_sku(row, cells, columns, total):
                stock.passed_over.append(row.line)
                continue
            sku = _read_sku(row, cells, table)
            entry = _read_entry(row, cells, columns)
        except RowError as error:
            if plain_names(row.cells) != header:  # files joined end to end repeat their header
                stock.refuse(row.line, error)
                if sku and columns.locations:
                    incomplete.add(sku)
            continue
        total += entry.on_hand
        if (earlier := first.setdefault(sku, entry)) is not entry:
            repeated.setdefault(sku, [earlier]).append(entry)

    for sku, entry in first.items():
        entries = repeated.get(sku, [entry])
        try:
            if sku in incomplete:
                raise RowError(f"sku {quoted(sku)}", "has a refused line, so its sum is unknown")
            stock.levels[sku] = _sum(sku, entries, columns) if sku in repeated else entry.on_hand
        except RowError as error:
            for each in entries:
                stock.refuse(each.line, error)
    if not stock.levels and not stock.refusals:
        raise UserError(f"there are no rows of stock below the header on line {table.header_line}")
    stock.refusals.sort()
    return stock


def _is_about_no_sku(row: Row, cells: list[str], columns: Columns, total: int) -> bool:
    """Such as a row of units, a product's extra image, or a total that adds up."""
    sku, quantity = cells[columns.sku].strip(), _quantity(cells, columns)
    if row.fault or (sku and not TOTAL.fullmatch(sku)):
        return False
    if not any(character.isdigit() for character in quantity):
        return not sku
    return any(map(TOTAL.fullmatch, cells)) and read_on_hand(quantity) == total


def _read_sku(row: Row, cells: list[str], table: Table) -> str:
    cell = cells[table.columns.sku]
    try:
        sku = read_sku(cell)
    except RowError as error:
        raise row.fault or error from None
    if TOTAL.fullmatch(sku):
        raise RowError(quoted(sku), "looks like a totals row: delete it")
    if table.is_windows_1252 and GARBLED.search(sku):
        raise RowError(f"sku {quoted(sku)}", "looks garbled: save the file as UTF-8")
    return sku


def _read_entry(row: Row, cells: list[str], columns: Columns) -> Entry:
    if row.fault:
        raise row.fault
    return Entry(
        row.line,
        read_on_hand(_quantity(cells, columns)),
        JOINER.join([cells[n].strip().casefold() for n in columns.locations]),
        JOINER.join([cells[n] for n in columns.unknown]),
    )


def _quantity(cells: list[str], columns: Columns) -> str:
    new = "" if columns.new_quantity is None else cells[columns.new_quantity].strip()
    return new or cells[columns.quantity].strip()


def _sum(sku: str, entries: list[Entry], columns: Columns) -> int:
    """Each location counts once."""
    subject = f"sku {quoted(sku)}"
    by_location: dict[str, Entry] = {}
    for entry in entries:
        earlier = by_location.setdefault(entry.location, entry)
        if earlier.on_hand != entry.on_hand:
            raise RowError(
                f"{subject} is {earlier.on_hand} on line {earlier.line} "
                f"but {entry.on_hand} on line {entry.line}:",
                "keep one, or name a --location-column to add them up",
            )
        if earlier.unknown != entry.unknown and entry.on_hand:
            pairs = earlier.unknown.split(JOINER), entry.unknown.split(JOINER)
            column = next(
                (n for n, a, b in zip(columns.unknown, *pairs, strict=False) if a != b), 0
            )
            raise RowError(
                f"{subject} is on lines {earlier.line} and {entry.line},",
                f"which differ in {columns.title(column)}: "
                "keep one, or name it with --location-column to add them up",
            )
    for location, entry in by_location.items():
        place = location.strip(JOINER)
        if len(by_location) > 1 and entry.on_hand and (not place or TOTAL.fullmatch(place)):
            raise RowError(
                f"{subject} on line {entry.line}",
                "may be a total of its other lines: delete that line, or give it a location",
            )
    on_hand = sum(entry.on_hand for entry in by_location.values())
    if abs(on_hand) > MAX_INTEGER:
        raise RowError(subject, f"adds up to more than {MAX_INTEGER:,}")
    return on_hand
