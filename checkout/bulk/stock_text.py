"""Reads a stock file of separated text, as shop systems, spreadsheets and people save it."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import chardet

from checkout.bulk.files import CODE_FENCE
from checkout.bulk.stock_cells import WHOLE, RowError, quoted
from checkout.bulk.stock_columns import HEADER_WITHIN_LINES, Choices, Columns, no_header
from checkout.bulk.stock_table import Row, Table
from saga_runtime.errors import UserError

# Among all code pages, a few accented SKUs are too little to choose by.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
SEPARATORS = ",;\t|"


def read_text(data: bytes, choices: Choices) -> Table:
    detected = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)
    try:
        lines = io.TextIOWrapper(io.BytesIO(data), detected["encoding"] or "utf-8").readlines()
    except UnicodeError:
        raise UserError(
            "the file is not .xlsx, nor text in UTF-8, UTF-16 or Windows-1252: "
            "save it as .xlsx, or as CSV in UTF-8"
        ) from None
    csv.field_size_limit(max(len(data), csv.field_size_limit()))  # a description can be long
    line, layout = _find_header(lines, choices)
    is_windows_1252 = detected["encoding"] == "Windows-1252" and not data.isascii()
    source = "as Windows-1252: " if is_windows_1252 else ""
    return Table(layout.columns, line, layout.rows(lines, line), source, is_windows_1252)


class _Layout(NamedTuple):
    columns: Columns
    separator: str

    def rows(self, lines: Sequence[str], start: int) -> Iterator[Row]:
        """Each row that is not empty, with the line that it starts on."""
        named = max(n for n, title in enumerate(self.columns.titles, 1) if title.strip())
        while start < len(lines):
            text, line_count, fault = lines[start], 1, None
            if '"' not in text:
                cells = [cell.strip() for cell in text.split(self.separator)]
            else:
                cells, line_count, fault = self._quoted_row(lines, start)
            if "".join(cells).strip() and not CODE_FENCE.fullmatch(text):
                yield Row(start + 1, cells, fault or self._wrong_width(cells, named))
            start += line_count

    def _quoted_row(
        self, lines: Sequence[str], start: int
    ) -> tuple[list[str], int, RowError | None]:
        """Its cells, how many lines it takes, and its fault.

        Some exports never quote, so the quotes of `"Classic` and `12"` may be mere text.
        """
        rest = (lines[n] for n in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=self.separator, skipinitialspace=True, strict=True)
        cells = None
        with suppress(csv.Error):
            cells = [_trimmed(cell, lines[start]) for cell in next(reader)]
        if cells and reader.line_num == 1 and len(cells) >= len(self.columns.titles):
            return cells, 1, None

        span = lines[start : start + reader.line_num]
        literal = self._literal_cells(span[0])
        is_whole_alone = len(literal) == len(self.columns.titles) or self._is_row(span[0])
        # A cell's last line is followed by the rest of its row, so it may look like one.
        swallows_rows = any(map(self._is_row, span[1 : None if is_whole_alone else -1]))
        if cells and not swallows_rows and (len(span) > 1 or not is_whole_alone):
            return cells, len(span), None
        if cells and len(span) == 1 and self.separator != "\t":
            return cells, 1, None
        if len(span) > 1 and not (is_whole_alone and self.separator == "\t"):
            raise UserError(
                f"line {start + 1}: a quote opens and takes in the rows below it: "
                "close it, or remove it"
            )
        if is_whole_alone and not literal[self.columns.sku].startswith('"'):
            return literal, 1, None
        return literal, 1, RowError("is not valid CSV:", "a quote is out of place")

    def _literal_cells(self, text: str) -> list[str]:
        """Every separator separates, and quotes count only around a whole cell."""
        return [_unquoted(cell.strip()) for cell in text.split(self.separator)]

    def _is_row(self, text: str) -> bool:
        """Whether the line would pass for a row of stock by itself."""
        width, quantity = len(self.columns.titles), self.columns.quantity
        as_csv = next(csv.reader([text], delimiter=self.separator, skipinitialspace=True))
        # A tab is rare inside a cell, so it is better evidence than a comma.
        is_tab = self.separator == "\t"
        for cells in self._literal_cells(text), as_csv:
            if len(cells) > max(self.columns.sku, quantity):
                signs = len(cells) == width, WHOLE.fullmatch(cells[quantity].strip('"\n '))
                if any(signs) if is_tab else all(signs):
                    return True
        return False

    def _wrong_width(self, cells: list[str], named: int) -> RowError | None:
        """An unquoted 1,234 is two cells, and must not be read as 1."""
        if len(cells) == 1:
            return RowError(quoted(cells[0]), f"is not a row: it has no {self.separator!r}")
        is_longer = len(cells) > len(self.columns.titles)
        if (is_longer and self.columns.quantity != named - 1) or any(cells[named:]):
            return RowError(
                "has more cells than the header names:",
                f"write numbers in digits only, and quote text that holds {self.separator!r}",
            )
        return None


def _find_header(lines: Sequence[str], choices: Choices) -> tuple[int, _Layout]:
    """The separator is the one that splits a line into both column names."""
    for line, text in enumerate(lines[:HEADER_WITHIN_LINES], 1):
        for separator in (each for each in SEPARATORS if each in text):
            titles = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
            if columns := Columns.of(titles, choices):
                return line, _Layout(columns, separator)
    first = next((text.strip() for text in lines if text.strip()), None)
    raise no_header(choices, f"it begins {quoted(first)}" if first else "it is empty")


def _in_quotes(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _unquoted(cell: str) -> str:
    inside = cell[1:-1].replace('""', '"')
    return inside if _in_quotes(inside) == cell else cell


def _trimmed(cell: str, text: str) -> str:
    """Spaces around a cell are layout, unless its quotes take them in."""
    trimmed = cell.strip()
    return cell if trimmed != cell and _in_quotes(cell) in text else trimmed
