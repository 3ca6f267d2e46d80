"""Spots a card number sent where a token belongs, before it can be stored or published."""

import re
from itertools import accumulate

_DIGIT_GROUPS = re.compile(r"(?<![^\W_])\d+(?:[\W_]+\d+)*(?![^\W_])")


def holds_card_number(text: str) -> bool:
    """Digits that touch a letter do not count, so that no real token is refused by chance."""
    for run in _DIGIT_GROUPS.findall(text):
        for digits in accumulate(re.findall(r"\d+", run)):
            is_all_there_is = not any(map(str.isalpha, text))  # so a mistyped one counts too
            if len(digits) >= 12 and (is_all_there_is or _passes_luhn(digits)):
                return True
    return False


def _passes_luhn(digits: str) -> bool:
    doubled = [int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits))]
    return 13 <= len(digits) <= 19 and sum(n // 10 + n % 10 for n in doubled) % 10 == 0
