"""The values that the checkout's events are made of."""

from collections.abc import Iterable
from typing import Annotated, Literal, Protocol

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


class _Counted(Protocol):
    @property
    def sku(self) -> str: ...
    @property
    def quantity(self) -> int: ...


def units_by_sku(lines: Iterable[_Counted]) -> dict[str, int]:
    """One SKU may be on several lines."""
    units: dict[str, int] = {}
    for line in lines:
        units[line.sku] = units.get(line.sku, 0) + line.quantity
    return units


NO_ADDRESS = Address(name="", line1="", city="", postal_code="", country="")
