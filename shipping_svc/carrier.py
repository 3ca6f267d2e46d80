"""What a carrier must do."""

from typing import Protocol

from saga_runtime.decision import Call, CallContext
from shipping_svc.calls import (
    Book,
    Booked,
    BookingRefused,
    BuyLabel,
    LabelBought,
    LabelRefused,
    Release,
    Released,
)
from shipping_svc.state import Shipment


class Carrier(Protocol):
    """Each method returns a final answer, or raises if the outcome is unknown.

    It is then called again with the same key, perhaps days later, and must act only once.
    """

    async def book(self, shipment: Shipment, request: CallContext) -> Booked | BookingRefused: ...
    async def release(self, shipment: Shipment, request: CallContext) -> Released: ...
    async def buy_label(
        self, shipment: Shipment, request: CallContext
    ) -> LabelBought | LabelRefused: ...


async def perform(carrier: Carrier, call: Call, shipment: Shipment, request: CallContext) -> object:
    is_empty = not shipment.items  # the order has no goods, so no carrier hears of it
    match call:
        case Book():
            return Booked("") if is_empty else await carrier.book(shipment, request)
        case Release():
            return Released() if is_empty else await carrier.release(shipment, request)
        case BuyLabel():
            return LabelBought("") if is_empty else await carrier.buy_label(shipment, request)
    raise NotImplementedError(f"a carrier has no method for the call {call}")
