"""Amounts as people read them."""

from decimal import Decimal

from iso4217 import Currency

_EXPONENTS = {currency.code: currency.exponent or 0 for currency in Currency}


def money(minor: int, currency: str) -> str:
    return f"{Decimal(minor).scaleb(-_EXPONENTS.get(currency, 0)):,f} {currency}"
