"""Tells the shop when a card needs 3-D Secure."""

from payment_svc.state import Payment, Status
from saga_runtime.webhooks.notices import Notice


def requires_action(before: Payment, after: Payment) -> Notice | None:
    """The `client_secret` stays here: the shop asks `GET /payments` for it."""
    if after.status is not Status.REQUIRES_ACTION or before.status is Status.REQUIRES_ACTION:
        return None
    data = {
        "order_id": after.order_id,
        "amount_minor": after.amount_minor,
        "currency": after.currency,
    }
    return Notice("payment.requires_action", data, key=after.reference or "")
