"""A diagnosis in words, for the terminal and the console alike."""

from collections.abc import Mapping
from datetime import UTC, datetime

from checkout.money import money

CAUSES = {
    "unsent": "unsent in its outbox",
    "lag": "behind consumer lag",
    "parked": "parked",
    "locked": "blocked in its database",
    "provider": "waiting on its provider",
    "down": "the service is down",
}
MONEY = {
    "none": "No money has moved",
    "held": "The amount is held on the card, and not charged",
    "unsettled": "Whether money has moved is not yet known",
    "charged": "The card is charged",
    "refunded": "The card was charged, and is refunded",
    "released": "The hold on the card is released, and nothing was charged",
}


def duration(seconds: float) -> str:
    # Services commit side by side, so the log's order and the clocks' can differ by a little.
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    for limit_s, unit_s, unit in ((100, 1, "s"), (6000, 60, "min"), (172_800, 3600, "h")):
        if seconds < limit_s:
            return f"{seconds / unit_s:.1f} {unit}"
    return f"{seconds / 86_400:,.1f} days"


def age(since: datetime) -> str:
    return duration((datetime.now(UTC) - since).total_seconds())


def amounts(minor: Mapping[str, int]) -> str:
    return ", ".join(money(amount, currency) for currency, amount in sorted(minor.items()))
