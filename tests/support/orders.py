"""Order bodies and events for tests."""

import json
import secrets

from checkout.testing import EXAMPLE_ADDRESS
from events import OrderCreated

ADDRESS = EXAMPLE_ADDRESS


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(4)}"


def line(sku, quantity=1, unit_price_minor=7000):
    return {"sku": sku, "quantity": quantity, "unit_price_minor": unit_price_minor}


def body(sku="SKU-77", quantity=1, *, country="US", **fields):
    return {
        "order_id": unique("O"),
        "items": [line(sku, quantity)],
        "currency": "USD",
        "payment_method": "pm_card_visa",
        "ship_to": ADDRESS | {"country": country},
    } | fields


def created(order):
    amount_minor = sum(item["quantity"] * item["unit_price_minor"] for item in order["items"])
    fields = {"amount_minor": amount_minor, "timeout_s": 600} | order
    return OrderCreated.model_validate_json(json.dumps(fields))
