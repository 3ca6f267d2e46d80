"""What the order API gives."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NotRequired, TypedDict

from pydantic import TypeAdapter
from pydantic_core import to_json

from events import Address, Line
from events.refunds import Units
from events.values import Fulfilment
from order_svc.state import Order, Refund, Saga, Status
from saga_runtime.protocol.history import LoggedStep, logged_steps


class OrderView(TypedDict):
    order_id: str
    status: Status | None
    saga: Saga
    amount_minor: int
    currency: str
    failed_step: str | None
    reason: str | None
    compensations_run: tuple[str, ...]
    steps: NotRequired[list[LoggedStep]]  # under orchestration, oldest first; not in a list
    overdue: NotRequired[bool]  # past its deadline, which waits for the service to catch up


class OrderPage(TypedDict):
    orders: list[OrderView]
    next: str | None  # pass it as `after`


class RefundView(TypedDict):
    refund_id: str
    status: Status | None  # CONFIRMED once it is paid
    saga: Saga
    amount_minor: int
    failure: str | None  # why it was not paid


class RefundDetails(RefundView):
    restock: tuple[Units, ...]
    reason: str | None
    created_at: datetime


class OrderDetails(OrderView):
    """What was erased is null, and so is what release 0.1.0 never stored."""

    items: tuple[Line, ...]
    ship_to: Address | None
    email: str | None
    shipping_minor: int | None
    tax_minor: int | None
    discount_minor: int | None
    customer_id: str | None
    metadata: dict[str, str] | None
    fulfilment: Fulfilment | None
    created_at: datetime
    tracking_code: str | None
    refunded_minor: int  # paid back so far, also by a compensation
    refunds: list[RefundDetails]  # oldest first


_parse_details = TypeAdapter(OrderDetails).validate_json


def view(order: Order, is_overdue: bool = False) -> OrderView:
    why = order.unwinding
    shown = OrderView(
        order_id=order.order_id,
        status=order.status,
        saga=order.saga,
        amount_minor=order.amount_minor,
        currency=order.currency,
        failed_step=why.failed_step if why else None,
        reason=why.reason if why else None,
        compensations_run=why.undone if why else (),
    )
    if order.history:
        shown["steps"] = logged_steps(order.history)
    if is_overdue:
        shown["overdue"] = True
    return shown


def with_details(order: OrderView, stored: Mapping[str, Any]) -> OrderDetails:
    paid = (each for each in stored["refunds"] if each["status"] == Status.CONFIRMED)
    refunded_minor = sum(each["amount_minor"] for each in paid)
    if "payment_refunded" in order["compensations_run"]:
        refunded_minor = order["amount_minor"]
    return _parse_details(to_json({**order, **stored, "refunded_minor": refunded_minor}))


def refund_view(refund: Refund, _is_overdue: bool) -> RefundView:
    return RefundView(
        refund_id=refund.order_id.rpartition("/")[2],
        status=refund.status,
        saga=refund.saga,
        amount_minor=refund.amount_minor,
        failure=refund.unwinding.reason if refund.unwinding else None,
    )


def refund_fields(row: Refund) -> dict[str, Any]:
    """For its webhook."""
    order_id, _, refund_id = row.order_id.rsplit("/", 2)
    return {"order_id": order_id, "refund_id": refund_id, "amount_minor": row.amount_minor}
