"""One cell of a stock file. What could mean two things raises a ValueError that says why."""

import re
import unicodedata

from pydantic import TypeAdapter, ValidationError

from events.values import Sku
from saga_runtime.values import MAX_INTEGER, printable

SKU: TypeAdapter[str] = TypeAdapter(Sku)
INVISIBLE = re.compile("[\u00a0\u00ad\u200b\u200e\u200f\u202f\u2060\ufeff]")
# How a spreadsheet saves a barcode that it took for a number.
ROUNDED_BARCODE = re.compile(r"\d([.,]\d+)?E\+\d\d")
# 1234, 1 234 or 1'234, perhaps with the .0 or ,00 of a column of decimals.
WHOLE = re.compile(r"\+?(\d+|\d{1,3}(?:[\s']\d{3})+)(?:[.,](?:00?|0{4,}))?")
GROUPED_OR_DECIMAL = re.compile(r"\d{1,3}[.,]\d{3}")
EXPONENT = re.compile(r"\d+([.,]\d+)?[eE][+-]?\d+")


def quoted(cell: str) -> str:
    return f'"{printable(cell, limit=80)}"'


def read_sku(cell: str) -> str:
    if not cell.strip():
        raise ValueError("sku is empty")
    try:
        SKU.validate_python(cell)
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] == "string_pattern_mismatch":
            raise ValueError(f"sku {quoted(cell)} holds a control character") from None
        raise ValueError(f"sku {quoted(cell)}: {fault['msg']}") from None
    # Orders match SKUs exactly, so a look-alike would be stock that no order finds.
    if INVISIBLE.search(cell):
        raise ValueError(f"sku {quoted(cell)} holds a no-break or invisible character: retype it")
    if not unicodedata.is_normalized("NFC", cell):
        raise ValueError(f"sku {cell!a} has an accent as a separate character: save it as NFC")
    if ROUNDED_BARCODE.fullmatch(cell):
        raise ValueError(f"sku {quoted(cell)} looks like a rounded number: format it as text")
    return cell


def read_on_hand(cell: str) -> int:
    if whole := WHOLE.fullmatch(cell):
        digits = re.sub(r"\D", "", whole[1])
        # The length first, as int() refuses thousands of digits.
        if len(digits) < 100 and int(digits) <= MAX_INTEGER:
            return int(digits)
        fault = f"is above {MAX_INTEGER:,}"
    elif not cell:
        raise ValueError("on_hand is empty: write 0 for none")
    elif GROUPED_OR_DECIMAL.fullmatch(cell):
        fault = "could be thousands or a decimal: write digits only"
    elif EXPONENT.fullmatch(cell):
        fault = "has an exponent, so may be rounded: write every digit"
    else:
        fault = "is not a whole number of 0 or more, in digits only"
    raise ValueError(f"on_hand {quoted(cell)} {fault}")
