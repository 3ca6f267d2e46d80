"""Reads a stock file of either kind, whatever its name."""

from pathlib import Path

from checkout.bulk.files import open_bytes
from checkout.bulk.stock_columns import Choices
from checkout.bulk.stock_table import StockFile, read_levels
from checkout.bulk.stock_text import read_text
from saga_runtime.errors import UserError

MAX_FILE_BYTES = 500_000_000
ZIP_SIGNATURE = b"PK\x03\x04"


def read_stock(path: Path, choices: Choices) -> StockFile:
    with open_bytes(path) as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes: split it by SKU")
    if not data.startswith(ZIP_SIGNATURE):
        return read_levels(read_text(data, choices))
    from checkout.bulk.stock_workbook import read_workbook  # late, as openpyxl is slow to load

    return read_levels(read_workbook(data, choices))
