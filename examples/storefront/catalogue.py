"""What the shop sells. Prices are set here, and never by the browser."""

from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveInt

Sku = Literal["70011", "SOFA", "E-BOOK", "WRAPPING"]
_PRODUCTS: dict[Sku, tuple[int, str]] = {  # the price in cents, and the kind of line
    "70011": (1800, "goods"),
    "SOFA": (64_000, "goods"),
    "E-BOOK": (900, "digital"),
    "WRAPPING": (250, "fee"),
}
_COUPONS = {"WELCOME": 500}


class Cart(BaseModel):
    id: str = Field(pattern=r"^\w{1,40}$")
    quantities: dict[Sku, PositiveInt]
    card: str  # a token from Stripe.js, or the id of a saved card
    is_card_saved: bool = False
    is_renewal: bool = False  # of a subscription, with the customer away
    ship_to: dict[str, str | None] | None = None
    email: str | None = None
    coupon: str = ""
    gift_note: str = ""


def priced(cart: Cart) -> dict[str, Any]:
    items = []
    for sku, quantity in cart.quantities.items():
        price_minor, kind = _PRODUCTS[sku]
        items.append(
            {"sku": sku, "quantity": quantity, "unit_price_minor": price_minor, "kind": kind}
        )
    return {
        "items": items,
        "currency": "USD",
        "discount_minor": _COUPONS.get(cart.coupon, 0),
        "payment_method": cart.card,
        "ship_to": cart.ship_to,
        "email": cart.email,
        "metadata": {"gift_note": cart.gift_note},
        "fulfilment": "warehouse" if "SOFA" in cart.quantities else "immediate",
    }
