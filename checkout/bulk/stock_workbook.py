"""Reads a stock file that is an Excel workbook (.xlsx)."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any
from zipfile import ZipFile

import openpyxl

from checkout.bulk.stock_cells import EXACT_BELOW, NotText, quoted
from checkout.bulk.stock_columns import HEADER_WITHIN_LINES, Choices, Columns, no_header
from checkout.bulk.stock_table import Row, Table
from saga_runtime.errors import UserError, describe

MAX_UNPACKED_BYTES = 500_000_000
# Real sheets pack to between a fifth and a thirtieth. Small ones may pack as well as they like.
MAX_PACKING_RATIO, SMALL_BYTES = 100, 10_000_000
MAX_ROWS = 1_048_576  # Excel's own
# Empty cells count, as a lone cell far to the right makes its row that long.
MAX_CELLS = 50_000_000
# Programs that write formulas cannot work them out. They save no result or 0, and set this.
NOT_CALCULATED = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")
# Those that show a whole number's digits, and neither pad it nor add text.
PLAIN_FORMAT = re.compile(r"general|@|[#,]*[#0](\.0+)?(E\+00)?", re.IGNORECASE)


def read_workbook(data: bytes, choices: Choices) -> Table:
    with _reading():
        workbook = openpyxl.load_workbook(
            io.BytesIO(data), read_only=True, data_only=_has_results(data), keep_links=False
        )
    sheets = [sheet for sheet in workbook.worksheets if _is_wanted(sheet, choices)]
    tables = {sheet.title: table for sheet in sheets if (table := _table(sheet, choices))}
    if len(tables) > 1:
        names = " and ".join(map(quoted, tables))
        raise UserError(f"the sheets {names} each hold stock levels: choose one with --sheet")
    for table in tables.values():
        return table
    if choices.sheet and not sheets:
        names = ", ".join(map(quoted, workbook.sheetnames))
        raise UserError(f"--sheet: there is no {quoted(choices.sheet)}, only {names}")
    raise no_header(choices, f"none is in {', '.join(quoted(sheet.title) for sheet in sheets)}")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        # openpyxl warns of what it would drop in saving.
        with warnings.catch_warnings(action="ignore"):
            yield
    except UserError:
        raise
    except Exception as error:  # a damaged file can raise nearly anything
        raise UserError(
            f"the file is not a readable .xlsx workbook ({describe(error)}): "
            "save it as .xlsx, or as CSV in UTF-8"
        ) from None


def _has_results(data: bytes) -> bool:
    """Whether formulas' saved results can be trusted. First, it refuses a zip bomb."""
    with ZipFile(io.BytesIO(data)) as archive:
        # zipfile never gives more than a member's stated size.
        unpacked_bytes = sum(member.file_size for member in archive.infolist())
        limit_bytes = min(MAX_UNPACKED_BYTES, max(SMALL_BYTES, MAX_PACKING_RATIO * len(data)))
        if unpacked_bytes > limit_bytes:
            raise UserError(
                f"the workbook unpacks to {unpacked_bytes:,} bytes, "
                f"and the limit for one of its size is {limit_bytes:,}: save it as CSV"
            )
        return not NOT_CALCULATED.search(archive.read("xl/workbook.xml"))


def _is_wanted(sheet: Any, choices: Choices) -> bool:
    return bool(sheet.title == choices.sheet if choices.sheet else sheet.sheet_state == "visible")


def _table(sheet: Any, choices: Choices) -> Table | None:
    for row in islice(_rows(sheet), HEADER_WITHIN_LINES):
        if columns := Columns.of(row.cells, choices):
            rows = (below for below in _rows(sheet) if below.line > row.line)
            return Table(columns, row.line, rows, f"the sheet {quoted(sheet.title)}: ")
    return None


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state too few rows, and the rest would be dropped
    cell_count = 0
    with _reading():
        for line, cells in enumerate(sheet.iter_rows(), 1):
            cell_count += len(cells)
            if line > MAX_ROWS or cell_count > MAX_CELLS:
                raise UserError(
                    f"the sheet {quoted(sheet.title)} has more than {MAX_ROWS:,} rows or "
                    f"{MAX_CELLS:,} cells: save it as CSV"
                )
            if any(texts := ["" if cell.value is None else _text(cell) for cell in cells]):
                yield Row(line, texts)


def _text(cell: Any) -> str:
    if cell.data_type == "s":
        return str(cell.value).strip()
    if cell.data_type == "f":
        formula = cell.value if isinstance(cell.value, str) else "=..."
        return NotText.because(formula, "is a formula with no result: open the file, and save it")
    if cell.data_type != "n":
        kind = {"d": "a date", "b": "true or false"}.get(cell.data_type, "an error")
        return NotText.because(str(cell.value), f"is {kind}: retype it as text")
    if abs(cell.value) >= EXACT_BELOW:
        return NotText.because(str(cell.value), "may have been rounded: retype it as text")
    digits, number_format = f"{cell.value:.15g}", cell.number_format
    if digits.isdecimal() and not number_format.strip("0"):
        return digits.zfill(len(number_format))
    if number_format == "General" or (digits.isdecimal() and PLAIN_FORMAT.fullmatch(number_format)):
        return digits
    return NotText.because(digits, "is a number that its format shows otherwise: retype it as text")
