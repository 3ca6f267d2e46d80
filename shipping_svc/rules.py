"""A courier is booked before the money moves. The label, which is final, waits for the verdict."""

from typing import Never

from events import (
    CourierBooked,
    CourierReleased,
    CourierUnavailable,
    OrderCancelled,
    OrderConfirmed,
    OrderCreated,
    PaymentAuthorized,
    PaymentCaptureFailed,
    ShipmentAbandoned,
    ShipmentDispatched,
    StepSkipped,
    Unwinding,
)
from saga_runtime.decision import (
    Available,
    DeadlinePassed,
    Decision,
    doubling_s,
    give_back,
    overdue_after_s,
    replace,
    take,
)
from saga_runtime.resolutions import Abandon, MarkDone, Retry
from saga_runtime.rulebook import Rulebook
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
from shipping_svc.state import CONFIRMED, UNDONE, Shipment, Status

rules = Rulebook("shipping", Shipment)

Undone = CourierUnavailable | CourierReleased | StepSkipped
_FIRST_LABEL_RETRY_S = 60
_LABEL_RETRY_CAP_S = 60 * 60


def _todays_slots(_: object) -> list[str]:
    """Storage answers with today's date and its free slots, or nothing if there is no limit."""
    return ["today"]


@rules.on(reads=_todays_slots)
def note_parcel(
    event: OrderCreated, shipment: Shipment, slots: Available
) -> Decision[Shipment, Book | CourierUnavailable]:
    if shipment.status is not Status.NEW:
        return Decision(shipment)
    shipment = replace(
        shipment,
        ship_to=event.ship_to,
        items=event.items,
        currency=event.currency,
        timeout_s=event.timeout_s,
    )
    return _book_when_ready(shipment, slots)


@rules.on(reads=_todays_slots)
def book(
    _: PaymentAuthorized, shipment: Shipment, slots: Available
) -> Decision[Shipment, Book | CourierUnavailable]:
    return _book_when_ready(replace(shipment, is_authorized=True), slots)


@rules.on()
def booked(
    result: Booked, shipment: Shipment
) -> Decision[Shipment, CourierBooked | Release | BuyLabel]:
    if shipment.status is Status.REBOOKING:
        return _buy_label(replace(shipment, reference=result.reference, is_readdressed=False))
    if shipment.unwinding:
        return _release(replace(shipment, reference=result.reference))
    return Decision(
        replace(shipment, status=Status.BOOKED, reference=result.reference),
        CourierBooked(order_id=shipment.order_id),
        deadline_s=overdue_after_s(shipment.timeout_s),
    )


@rules.on()
def booking_refused(
    result: BookingRefused, shipment: Shipment
) -> Decision[Shipment, CourierUnavailable]:
    if shipment.status is Status.REBOOKING:
        return label_refused(LabelRefused(result.reason), shipment)
    return _refuse(shipment, result.reason)


@rules.on()
def dispatch(
    event: OrderConfirmed, shipment: Shipment
) -> Decision[Shipment, BuyLabel | ShipmentDispatched | ShipmentAbandoned]:
    match shipment.status:
        case Status.BOOKED:
            return _buy_label(shipment)
        case Status.DISPATCHED if event.wants_answer:
            return Decision(shipment, _dispatched(shipment, event.attempt))
        case Status.ABANDONED if event.wants_answer:
            return Decision(shipment, _abandoned(shipment, event.attempt))
    if shipment.status in CONFIRMED:
        return Decision(shipment)
    return Decision(replace(shipment, escalation="the order is confirmed, but has no courier"))


@rules.on()
def label_bought(result: LabelBought, shipment: Shipment) -> Decision[Shipment, ShipmentDispatched]:
    shipment = replace(
        shipment, status=Status.DISPATCHED, tracking_code=result.tracking_code, escalation=None
    )
    return Decision(shipment, _dispatched(shipment))


@rules.on()
def label_refused(result: LabelRefused, shipment: Shipment) -> Decision[Shipment, Never]:
    """The order is paid for, so the only way is forward."""
    retry_s = doubling_s(_FIRST_LABEL_RETRY_S, shipment.label_attempt, _LABEL_RETRY_CAP_S)
    shipment = replace(
        shipment,
        status=Status.DISPATCH_FAILED,
        label_attempt=shipment.label_attempt + 1,
        escalation=f"the label was refused: {result.reason}",
    )
    return Decision(shipment, deadline_s=retry_s)


@rules.on()
def undo(
    event: PaymentCaptureFailed | OrderCancelled, shipment: Shipment
) -> Decision[Shipment, Release | Undone]:
    match shipment.status:
        case Status.NEW:
            shipment = replace(shipment, status=Status.SKIPPED, unwinding=event.unwinding)
            return Decision(shipment, _undone(shipment))
        case Status.BOOKING:  # unsettled, and released when it turns out to be booked
            return Decision(replace(shipment, unwinding=shipment.unwinding or event.unwinding))
        case Status.BOOKED:
            return _release(replace(shipment, unwinding=event.unwinding))
    if shipment.status in CONFIRMED:
        return Decision(replace(shipment, escalation="the order is undone, but was confirmed"))
    if shipment.status in UNDONE and event.wants_answer:
        return Decision(shipment, _undone(shipment, event.attempt))
    return Decision(shipment)


@rules.on()
def released(
    _: Released, shipment: Shipment
) -> Decision[Shipment, CourierReleased | ShipmentAbandoned]:
    assert shipment.unwinding
    why = shipment.unwinding.then("courier_released")
    is_abandoned = shipment.status is Status.ABANDONING
    shipment = replace(
        shipment,
        status=Status.ABANDONED if is_abandoned else Status.RELEASED,
        unwinding=why,
        escalation=None,
    )
    fact = (
        _abandoned(shipment)
        if is_abandoned
        else CourierReleased(order_id=shipment.order_id, unwinding=why)
    )
    return Decision(shipment, fact, adjust=give_back(shipment.slot))


@rules.on()
def retry_or_escalate(_: DeadlinePassed, shipment: Shipment) -> Decision[Shipment, Book | BuyLabel]:
    if shipment.status is Status.DISPATCH_FAILED:
        return retry(Retry(), shipment)
    if shipment.status is not Status.BOOKED:
        return Decision(shipment)
    # Never a release: for all that this service knows, the order is paid for.
    return Decision(replace(shipment, escalation="a courier is held past the order's deadline"))


@rules.on()
def retry(request: Retry, shipment: Shipment) -> Decision[Shipment, Book | BuyLabel]:
    if shipment.status is not Status.DISPATCH_FAILED:
        return Decision(shipment)
    if request.ship_to:
        shipment = replace(shipment, ship_to=request.ship_to, is_readdressed=True)
    if shipment.is_readdressed:  # the booking is still for the old address
        return Decision(replace(shipment, status=Status.REBOOKING), Book(shipment.label_attempt))
    return _buy_label(shipment)


@rules.on()
def mark_dispatched(
    request: MarkDone, shipment: Shipment
) -> Decision[Shipment, ShipmentDispatched]:
    if shipment.status is not Status.DISPATCH_FAILED:
        return Decision(shipment)
    label = LabelBought(request.tracking_code or "")
    return label_bought(label, replace(shipment, is_done_by_hand=True))


@rules.on()
def abandon(_: Abandon, shipment: Shipment) -> Decision[Shipment, Release]:
    if shipment.status is not Status.DISPATCH_FAILED:  # so no purchase is unsettled
        return Decision(shipment)
    why = Unwinding(failed_step="shipping", reason=f"abandoned: {shipment.escalation}")
    return Decision(replace(shipment, status=Status.ABANDONING, unwinding=why), Release())


def _book_when_ready(
    shipment: Shipment, slots: Available
) -> Decision[Shipment, Book | CourierUnavailable]:
    if not (shipment.status is Status.NEW and shipment.ship_to and shipment.is_authorized):
        return Decision(shipment)
    day = max(slots, default=None)
    if day and slots[day] < 1:
        return _refuse(shipment, f"every courier slot for {day} is taken")
    shipment = replace(shipment, status=Status.BOOKING, slot_day=day)
    return Decision(shipment, Book(), adjust=take(shipment.slot))


def _refuse(shipment: Shipment, reason: str) -> Decision[Shipment, CourierUnavailable]:
    why = Unwinding(failed_step="shipping", reason=reason)
    return Decision(
        replace(shipment, status=Status.UNAVAILABLE, unwinding=why),
        CourierUnavailable(order_id=shipment.order_id, unwinding=why),
        adjust=give_back(shipment.slot),
    )


def _release(shipment: Shipment) -> Decision[Shipment, Release]:
    return Decision(replace(shipment, status=Status.RELEASING), Release())


def _buy_label(shipment: Shipment) -> Decision[Shipment, BuyLabel]:
    return Decision(replace(shipment, status=Status.DISPATCHING), BuyLabel(shipment.label_attempt))


def _dispatched(shipment: Shipment, attempt: int = 0) -> ShipmentDispatched:
    code = shipment.tracking_code or ""
    return ShipmentDispatched(order_id=shipment.order_id, attempt=attempt, tracking_code=code)


def _abandoned(shipment: Shipment, attempt: int = 0) -> ShipmentAbandoned:
    assert shipment.unwinding
    return ShipmentAbandoned(
        order_id=shipment.order_id, attempt=attempt, unwinding=shipment.unwinding
    )


def _undone(shipment: Shipment, attempt: int = 0) -> Undone:
    order_id, why = shipment.order_id, shipment.unwinding
    assert why
    match shipment.status:
        case Status.UNAVAILABLE:
            return CourierUnavailable(order_id=order_id, attempt=attempt, unwinding=why)
        case Status.RELEASED:
            return CourierReleased(order_id=order_id, attempt=attempt, unwinding=why)
    return StepSkipped(order_id=order_id, attempt=attempt, participant="shipping")
