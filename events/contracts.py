"""Every fact that the services publish. A class's name is its `ce_type` on the wire."""

from collections import Counter
from typing import ClassVar

from pydantic import Field

from events.values import Address, Line, Natural, OrderId, Text, Unwinding, Value


class Event(Value):
    order_id: OrderId
    # Above zero on a repeated decision and on its answers, which the step log would otherwise drop.
    attempt: Natural = 0

    # Whether a saga with no publisher of it is whole all the same.
    is_optional: ClassVar[bool] = False

    @property
    def step(self) -> str:
        """What `saga_step_log` records, and so what makes two events duplicates."""
        name = type(self).__name__
        return f"{name}#{self.attempt}" if self.attempt else name

    @property
    def wants_answer(self) -> bool:
        """Whether a participant that has already closed must say so again."""
        return False


class Verdict(Event):
    """The order service's decision, repeated until every participant has closed."""

    @property
    def wants_answer(self) -> bool:
        return self.attempt > 0


class Setback(Event):
    """A refusal or an undo. It tells the whole story, so that arrival order does not matter."""

    unwinding: Unwinding


class Undo(Setback):
    """A compensation."""


class Signed(Event):
    """An event that several participants can publish for one order."""

    participant: Text

    @property
    def step(self) -> str:
        return f"{self.participant}.{super().step}"


class OrderCreated(Event):
    """An order was accepted. No other event carries the address or the email."""

    comes_first: ClassVar[bool] = True  # so a service can save reading the order's row

    items: tuple[Line, ...] = Field(min_length=1)
    amount_minor: Natural
    currency: Text
    payment_method: Text = Field(repr=False)
    ship_to: Address
    timeout_s: float = Field(gt=0, le=10**9)
    email: Text | None = Field(None, repr=False)
    approvers: tuple[Text, ...] = ()  # the capture waits for each one's OrderApproved

    @property
    def cart(self) -> dict[str, int]:
        """Units by SKU: a cart may name one SKU on several lines."""
        units: Counter[str] = Counter()
        for line in self.items:
            units[line.sku] += line.quantity
        return dict(units)


class OrderConfirmed(Verdict):
    """The order is paid for, and can no longer be cancelled."""


class OrderCancelled(Verdict, Undo):
    """The order will never be confirmed: every participant undoes what it did."""


class OrderAbandoned(Verdict, Undo):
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


class OrderApproved(Signed):
    """An approver has no objection to the order."""

    is_optional = True


class OrderRefused(Signed, Setback):
    """An approver objects to the order, which is then cancelled."""

    is_optional = True
