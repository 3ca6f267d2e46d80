"""The values that the checkout's events are made of."""

from typing import Annotated, Literal

from pydantic import Field

from saga_runtime.masking import IsSecret
from saga_runtime.values import PRINTABLE, Natural, Text, Value

Sku = Annotated[str, Field(pattern=PRINTABLE, min_length=1, max_length=255)]
Fulfilment = Literal["immediate", "warehouse"]
Private = Annotated[Text, IsSecret]


class Line(Value):
    sku: Sku
    quantity: int = Field(ge=1, le=10**9)
    unit_price_minor: Natural
    weight_g: Natural | None = None
    kind: Literal["goods", "digital", "fee"] = "goods"  # only goods need stock, and are shipped


class Address(Value):
    name: Private
    line1: Private
    line2: Private | None = None
    city: Private
    state: Private | None = None
    postal_code: Private
    country: Text
    phone: Private | None = None

    def __repr_args__(self) -> list[tuple[str, str]]:
        """Keeps all but the country out of logs and tracebacks."""
        return [("country", self.country)]
