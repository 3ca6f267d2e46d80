"""Providers with the cost and the refusals of the product's sandboxes."""

import asyncio
from hashlib import sha256
from typing import Any

Order = dict[str, Any]

FRAUD_LIMIT_MINOR = 100_000


async def call(order: Order, action: str) -> str | None:
    """The provider's reference, or None if it refuses."""
    is_free = action in ("authorize", "capture", "void") and not order["amount_minor"]
    if order["provider_latency_ms"] and not is_free:
        await asyncio.sleep(order["provider_latency_ms"] / 1000)
    if _refuses(order, action):
        return None
    return sha256(f"{order['order_id']}/{action}".encode()).hexdigest()[:16]


def _refuses(order: Order, action: str) -> bool:
    match action, order["payment_method"], order["country"]:
        case ("authorize", "pm_card_declined", _) | ("capture", "pm_capture_fails", _):
            return True
        case "book", _, "AQ":
            return True
    return action == "authorize" and order["amount_minor"] > FRAUD_LIMIT_MINOR
