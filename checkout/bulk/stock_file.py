"""Reads a table of `sku` and `on_hand`, as spreadsheets and people save it."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from checkout.bulk.files import Refusal
from checkout.bulk.stock_cells import quoted, read_on_hand, read_sku
from saga_runtime.errors import UserError

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 100
TOTAL = re.compile(r"((grand |sub-?)?totals?|sum):?", re.IGNORECASE)


class Level(NamedTuple):
    on_hand: int
    lines: list[int]


class StockFile(NamedTuple):
    levels: dict[str, Level]
    refusals: list[Refusal]


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]

    def read(self, cells: list[str]) -> tuple[str, int]:
        if len(cells) == 1:
            raise ValueError(f"{quoted(cells[0])} is not a row: it has no {self.separator!r}")
        self._check_width(cells)
        row = dict(zip(self.names, cells, strict=False))
        return read_sku(row.get("sku", "")), read_on_hand(row.get("onhand", "").strip())

    def _check_width(self, cells: list[str]) -> None:
        """An unquoted 1,234 is two cells, and must not be read as 1."""
        named = max(column for column, name in enumerate(self.names, 1) if name)
        may_be_shifted = len(cells) > len(self.names) and self.names[named - 1] != "onhand"
        if may_be_shifted or any(cells[named:]):
            raise ValueError(
                "has more cells than the header names: "
                f"write numbers in digits only, and quote text that holds {self.separator!r}"
            )


def read_stock(lines: Sequence[str]) -> StockFile:
    header = _find_header(lines)
    refusals: list[Refusal] = []
    given: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    for line, cells in _rows(lines, header, refusals):
        try:
            sku, on_hand = header.read(cells)
        except ValueError as error:
            if _names(cells) != header.names:  # files joined end to end repeat their header
                refusals.append(Refusal(line, str(error)))
            continue
        if TOTAL.fullmatch(sku):
            refusals.append(Refusal(line, f"{quoted(sku)} looks like a totals row: delete it"))
        else:
            given[sku].append((line, on_hand))

    levels = {}
    for sku, entries in given.items():
        first = entries[0]
        if differing := next((entry for entry in entries if entry[1] != first[1]), None):
            reason = (
                f"sku {quoted(sku)} is {first[1]} on line {first[0]} "
                f"but {differing[1]} on line {differing[0]}: keep one"
            )
            refusals += (Refusal(line, reason) for line, _ in entries)
        else:
            levels[sku] = Level(first[1], [line for line, _ in entries])
    if not levels and not refusals:
        raise UserError(f"there are no rows below the header on line {header.line}")
    return StockFile(levels, sorted(refusals))


def _find_header(lines: Sequence[str]) -> Header:
    """The separator is the one that splits a line into both column names."""
    for line, text in enumerate(lines[:HEADER_WITHIN_LINES], 1):
        for separator in SEPARATORS:
            with suppress(csv.Error):
                names = _names(next(csv.reader([text], delimiter=separator, skipinitialspace=True)))
                if "sku" not in names or "onhand" not in names:
                    continue
                if names.count("sku") > 1 or names.count("onhand") > 1:
                    raise UserError(f"line {line}: the header names sku or on_hand twice")
                return Header(line, separator, names)
    first = next((text.strip() for text in lines if text.strip()), None)
    found = f"it begins {quoted(first)}" if first else "it is empty"
    raise UserError(f"the file needs a header that names the columns sku and on_hand: {found}")


def _names(cells: list[str]) -> list[str]:
    """`On Hand`, `on-hand` and `ON_HAND` are one name."""
    return [re.sub(r"[\s_\ufeff-]", "", cell).casefold() for cell in cells]


def _rows(
    lines: Sequence[str], header: Header, refusals: list[Refusal]
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line that it starts on."""
    reader = csv.reader(
        lines[header.line :], delimiter=header.separator, skipinitialspace=True, strict=True
    )
    while (start := header.line + reader.line_num) < len(lines):
        try:
            cells = next(reader)
        except csv.Error as error:
            # There is no telling where the rows that it swallowed begin.
            if header.line + reader.line_num > start + 1:
                raise UserError(f"line {start + 1}: a quote opens and is not closed") from None
            refusals.append(Refusal(start + 1, f"is not valid CSV: {error}"))
            continue
        if any(cell.strip() for cell in cells):
            yield start + 1, [_trimmed(cell, lines[start]) for cell in cells]


def _trimmed(cell: str, text: str) -> str:
    """Spaces around a cell are layout, unless its quotes take them in."""
    trimmed = cell.strip()
    if trimmed != cell and '"' + cell.replace('"', '""') + '"' in text:
        return cell
    return trimmed
