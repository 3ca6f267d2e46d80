"""Amounts as people read them."""

from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from iso4217 import Currency

_EXPONENTS = {currency.code: currency.exponent or 0 for currency in Currency}


def money(minor: int, currency: str) -> str:
    return f"{Decimal(minor).scaleb(-_EXPONENTS.get(currency, 0)):,f} {currency}"


def totals_in_words(rows: Iterable[Any]) -> tuple[Counter[str], str]:
    """The rows' `amount_minor` by `currency`, and the same for people."""
    minor = Counter[str]()
    for row in rows:
        minor[row["currency"]] += row["amount_minor"]
    return minor, ", ".join(money(amount, currency) for currency, amount in sorted(minor.items()))
