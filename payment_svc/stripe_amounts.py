"""Stripe counts some currencies in other units than ISO 4217's minor ones."""

from iso4217 import Currency

_ISO_DECIMALS = {currency.code: currency.exponent for currency in Currency}
# Any other has two, even ISK and UGX, which have none in ISO 4217.
_STRIPE_DECIMALS = {
    **dict.fromkeys(["BIF", "CLP", "DJF", "GNF", "JPY", "KMF", "KRW", "MGA"], 0),
    **dict.fromkeys(["PYG", "RWF", "VND", "VUV", "XAF", "XOF", "XPF"], 0),
    **dict.fromkeys(["BHD", "JOD", "KWD", "OMR", "TND"], 3),
}


def stripe_amount(amount_minor: int, currency: str) -> int | None:
    """The same money in Stripe's units, or None if it would have to be rounded."""
    if (iso_decimals := _ISO_DECIMALS.get(currency)) is None:
        return None
    scaled = amount_minor * 10 ** _STRIPE_DECIMALS.get(currency, 2)
    amount, fraction = divmod(scaled, 10**iso_decimals)
    return None if fraction else int(amount)
