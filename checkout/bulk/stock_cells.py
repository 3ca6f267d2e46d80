"""One cell of a stock file. What could mean two things raises a RowError that says why."""

import re
import unicodedata
from decimal import Decimal
from typing import Self

from pydantic import TypeAdapter, ValidationError

from events.values import Sku
from saga_runtime.values import MAX_INTEGER, printable

SKU: TypeAdapter[str] = TypeAdapter(Sku)
INVISIBLE = re.compile("[\u00a0\u00ad\u200b\u200e\u200f\u202f\u2060\ufeff]")
# Exports write '007 or ="007" to keep a spreadsheet from reading a number or a formula.
MARKED_AS_TEXT = re.compile(r"""'(\d[\d.,/ eE+-]*|[=+@-].+)|="([^"]+)\"""")
EXACT_BELOW = 10**15  # spreadsheets keep 15 digits
SCIENTIFIC = r"\d([.,]\d+)?E\+\d\d|\d\.\d+e\+\d\d"
# What a SKU turns into on its way through a spreadsheet or a script.
MANGLED = {
    SCIENTIFIC: "looks like a rounded number: format it as text",
    r"[1-9]\d{3,}\.0|[1-9]\d{0,2}(,\d{3})+": "looks like a formatted number: format it as text",
    r"[\uff10-\uff19]+": "is in full-width digits: retype it",
    r"(?i:#(N/A|(DIV/0|REF|VALUE|NUM|NULL|SPILL)!|NAME\?)|n/a|null)|NaN|nan|inf": (
        "stands for a missing value"
    ),
}
ANY_MANGLED = re.compile("|".join(MANGLED))
# 1234, 1 234 or 1'234, perhaps with the .0 or ,00 of a column of decimals. A comma or a point
# groups thousands only if it comes twice, or the other one follows.
WHOLE = re.compile(
    r"'?(?P<sign>[+\u2212-]?)(?:"
    r"(?P<plain>\d+|\d{1,3}(?:[\s'\u2019]\d{3})+)(?:[.,](?:00?|0{4,}))?"
    r"|(?P<grouped>\d{1,3}(?P<mark>[.,])\d{3}(?:(?P=mark)\d{3}|(?=[.,]))+)(?:(?!(?P=mark))[.,]0+)?)"
)
GROUPED_OR_DECIMAL = re.compile(r"-?\d{1,3}[.,]\d{3}")
EXPONENT = re.compile(r"-?\d+([.,]\d+)?[eE][+-]?\d{1,2}")


class RowError(ValueError):
    """Refusals with the same `kind` are summed up together, so it holds none of the row's text."""

    def __init__(self, subject: str, kind: str) -> None:
        super().__init__(f"{subject} {kind}")
        self.kind = kind


class NotText(str):
    """A spreadsheet's cell whose value may not be what was typed, or what is shown."""

    fault: str

    @classmethod
    def because(cls, text: str, fault: str) -> Self:
        cell = cls(text)
        cell.fault = fault
        return cell


def quoted(cell: str) -> str:
    return f'"{printable(cell, limit=80)}"'


def read_sku(cell: str) -> str:
    if not cell.strip():
        raise RowError("sku", "is empty")
    marked = MARKED_AS_TEXT.fullmatch(cell)
    sku = marked[1] or marked[2] if marked else cell
    if "+" in sku and re.fullmatch(SCIENTIFIC, sku):
        sku = _written_out(sku) or sku
    if fault := _fault_in_sku(sku):
        raise RowError(f"sku {quoted(sku)}", fault)
    return unicodedata.normalize("NFC", sku)  # as keyboards type accents, and so as orders do


def _fault_in_sku(sku: str) -> str | None:
    if isinstance(sku, NotText):
        return sku.fault
    try:
        SKU.validate_python(sku)
    except ValidationError as error:
        fault = error.errors()[0]
        is_control = fault["type"] == "string_pattern_mismatch"
        return "holds a control character" if is_control else f"is not valid: {fault['msg']}"
    # Orders match SKUs exactly, so a look-alike would be stock that no order finds.
    if INVISIBLE.search(sku):
        return "holds a no-break or invisible character: retype it"
    if ANY_MANGLED.fullmatch(sku):
        return next(fault for pattern, fault in MANGLED.items() if re.fullmatch(pattern, sku))
    return None


def read_on_hand(cell: str) -> int:
    if whole := WHOLE.fullmatch(cell):
        digits = re.sub(r"\D", "", whole["plain"] or whole["grouped"])
        # The length first, as int() refuses thousands of digits.
        if len(digits) < 100 and int(digits) <= MAX_INTEGER:
            return int(digits) if whole["sign"] in ("", "+") else -int(digits)
        fault = f"is above {MAX_INTEGER:,}"
    elif not cell:
        raise RowError("on_hand", "is empty: write 0 for none")
    elif cell.casefold() == "not stocked":  # Shopify's, for a location that does not carry it
        return 0
    elif cell.startswith("="):
        fault = "is a formula with no result: open the file in a spreadsheet, and save it"
    elif GROUPED_OR_DECIMAL.fullmatch(cell):
        fault = "could be thousands or a decimal: write digits only"
    elif EXPONENT.fullmatch(cell):
        if written_out := _written_out(cell):
            return int(written_out)
        fault = "has an exponent, so may be rounded: write every digit"
    else:
        fault = "is not a whole number, in digits only"
    raise RowError(f"on_hand {quoted(cell)}", fault)


def _written_out(cell: str) -> str | None:
    """The digits of a whole number with an exponent, if it has them all, as 1.200E+03 does."""
    number = Decimal(cell.replace(",", "."))
    is_exact = int(number.as_tuple().exponent) <= 0 and abs(number) < EXACT_BELOW
    return str(int(number)) if is_exact and number == int(number) else None
