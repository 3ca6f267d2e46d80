"""The checkout's additions to the test kit: an order, and stock for it."""

from pydantic_core import to_json

from events import OrderCreated

STOCK = {"SKU-77": 100}
EXAMPLE_ADDRESS = {
    "name": "Recipient",
    "line1": "1 Example Street",
    "city": "Exampleton",
    "postal_code": "00000",
    "country": "US",
}


def an_order(order_id: str = "A", **fields: object) -> OrderCreated:
    """One SKU-77 for $70. `fields` replace those of `OrderCreated`."""
    if unknown := fields.keys() - OrderCreated.model_fields.keys():
        raise TypeError(f"OrderCreated has no field {min(unknown)}")
    usual = {
        "order_id": order_id,
        "items": [{"sku": "SKU-77", "quantity": 1, "unit_price_minor": 7000}],
        "amount_minor": 7000,
        "currency": "USD",
        "payment_method": "pm_card_visa",
        "ship_to": EXAMPLE_ADDRESS,
        "timeout_s": 600,
    }
    return OrderCreated.model_validate_json(to_json(usual | fields))
