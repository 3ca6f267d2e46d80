"""Every fact that the services publish. A class's name is its `ce_type` on the wire."""

from typing import Annotated, ClassVar

from pydantic import ConfigDict, Field

from events.values import Address, Fulfilment, Line, Private, units_by_sku
from saga_runtime import facts
from saga_runtime.masking import IsSecret
from saga_runtime.values import ClientId, Natural, Text, Unwinding


class Event(facts.Fact):
    """A fact of the checkout, which calls its key `order_id`."""

    model_config = ConfigDict(serialize_by_alias=True)

    saga_id: ClientId = Field(alias="order_id")

    @property
    def order_id(self) -> str:
        return self.saga_id

    def to_json(self) -> str:
        return self.__pydantic_serializer__.to_json(self, exclude_none=True).decode()


class Verdict(Event, facts.Verdict):
    """The order service's decision, repeated until every participant has closed."""


class Setback(Event, facts.Setback):
    """A refusal or an undo."""

    unwinding: Unwinding


class Undo(Setback, facts.Undo):
    """A compensation."""


class Signed(Event, facts.Signed):
    """An event that several participants can publish for one order."""


class OrderCreated(Event):
    """An order was accepted. No other event carries the address or the email."""

    comes_first: ClassVar[bool] = True  # so a service can save reading the order's row

    items: tuple[Line, ...] = Field(min_length=1)
    amount_minor: Natural
    currency: Text
    payment_method: Private
    ship_to: Address  # its fields are empty if nothing is shipped, and no address was given
    timeout_s: float = Field(gt=0, le=10**9)
    email: Private | None = None
    approvers: tuple[Text, ...] = ()  # the capture waits for each one's OrderApproved
    # The events of release 0.1.0 have none of these.
    shipping_minor: Natural | None = None
    tax_minor: Natural | None = None
    discount_minor: Natural | None = None
    customer_id: Text | None = None
    metadata: Annotated[dict[str, str], IsSecret] | None = None
    payment_customer: Private | None = None
    off_session: bool | None = None
    fulfilment: Fulfilment | None = None

    @property
    def goods(self) -> tuple[Line, ...]:
        return tuple([line for line in self.items if line.kind == "goods"])

    @property
    def cart(self) -> dict[str, int]:
        """Units of goods by SKU."""
        return units_by_sku(self.goods)


class OrderConfirmed(Verdict):
    """The order is paid for, and can no longer be cancelled."""


class OrderCancelled(Undo, Verdict):
    """The order will never be confirmed: every participant undoes what it did."""


class OrderAbandoned(Undo, Verdict):
    """A confirmed order will never be shipped: it is refunded and restocked."""


class StockReserved(Event):
    """Every line of the order is held."""


class StockReservationFailed(Setback):
    """Some SKUs are short, so nothing is held."""

    short: tuple[Text, ...]


class StockCommitted(Event):
    """The hold became a sale."""


class StockReleased(Undo):
    """The held units are available again."""


class PaymentAuthorized(Event):
    """The amount is held on the card."""

    amount_minor: Natural
    currency: Text


class PaymentDeclined(Setback):
    """The gateway refused to hold the amount."""


class PaymentCaptured(Event):
    """The money has moved: the saga's pivot."""

    amount_minor: Natural
    currency: Text


class PaymentCaptureFailed(Setback):
    """The gateway refused to turn the hold into a charge."""


class PaymentVoided(Undo):
    """The hold on the card is gone, and nothing was charged."""


class PaymentRefunded(Undo):
    """The charge was paid back in full."""

    amount_minor: Natural
    currency: Text


class CourierBooked(Event):
    """A courier slot is held."""


class CourierUnavailable(Setback):
    """No courier will take the order."""


class CourierReleased(Undo):
    """The courier slot is free again."""


class ShipmentDispatched(Event):
    """The label is bought, which cannot be undone."""

    tracking_code: Text


class ShipmentAbandoned(Setback):
    """An operator gave up on a shipment whose label the carrier refuses."""


class StepSkipped(Signed):
    """A participant never started its step, and now never will."""


class VerdictRequested(Signed, facts.VerdictRequest):
    """An operator asks what became of an order whose hold is overdue."""


class OrderApproved(Signed):
    """An approver has no objection to the order."""

    is_optional = True


class OrderRefused(Setback, Signed):
    """An approver objects to the order, which is then cancelled."""

    is_optional = True
