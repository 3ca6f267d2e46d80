"""The checkout as the verifier's subject: its amounts, quantities and addresses."""

from collections.abc import Hashable, Sequence
from typing import Any

from events import (
    Address,
    Event,
    OrderApproved,
    OrderCreated,
    OrderRefused,
    ShipmentDispatched,
)
from order_svc.state import Cancel, Order, Place, Saga, Status
from payment_svc.calls import Capture
from payment_svc.state import Payment
from saga_plan.declared import Books
from saga_plan.verify.ledger import in_words, units
from saga_plan.verify.parts import Move, Part
from saga_runtime.decision import Call
from saga_runtime.resolutions import MarkDone, Retry
from saga_runtime.rulebook import Rulebook
from saga_runtime.settings import SERVICES
from shipping_svc.calls import Book, BuyLabel
from shipping_svc.state import Shipment

_CORRECTED = Address(
    name="Other", line1="2 Other Road", city="Otherby", postal_code="11111", country="US"
)
_READDRESS = Retry({"ship_to": _CORRECTED.model_dump()})
_BY_HAND = MarkDone({"tracking_code": "bought by hand"})


class Checkout:
    members = len(SERVICES)
    approval: type[Event] = OrderApproved
    veto: type[Event] = OrderRefused

    def __init__(self, books: Books, order: OrderCreated) -> None:
        self.books = books
        self.opening: Event = order
        self.opening_request: object = Place(order, fingerprint="")
        self.timeout_s = order.timeout_s
        self._order = order
        self._cart = units((line.sku, line.quantity) for line in order.items)

    def verdict(self, state: Order) -> str | None:
        return None if state.status is Status.PENDING else state.status

    def ending(self, state: Order) -> str:
        return state.saga

    def is_completed(self, state: Order) -> bool:
        return state.saga is Saga.COMPLETED

    def cancellations(self) -> Sequence[object]:
        return (Cancel(),)

    def corrections(self, book: Rulebook[Any]) -> Sequence[object]:
        return (_READDRESS, _BY_HAND) if book.state is Shipment else ()

    def units_needed(self, counter: str) -> int:
        return dict(self._cart).get(counter, 1)

    def terms(self, call: Call, state: Any) -> Hashable:
        return state.ship_to if isinstance(call, Book) else None

    def check_move(self, move: Move) -> str | None:
        part, service = move.after, move.after.book.service
        # A provider's adapter reads the state at each try, so it must be right at any time.
        if part.row.call and (flaw := self._check_call(part)):
            return f"{service} calls {type(part.row.call).__name__} {flaw}"
        if not part.is_guest:
            for event in move.turn.published if move.turn else ():
                if flaw := self._check_event(event, part):
                    return f"{service} publishes {type(event).__name__} {flaw}"
        if isinstance(state := part.row.state, Order) and state.status:
            flaw = self._differs(state, "amount_minor", "currency", "items")
            return flaw and f"the order is recorded {flaw}"
        taken = units([*part.ledger.held, *part.ledger.used])
        if service == "inventory" and taken not in ((), self._cart):
            return f"inventory takes {in_words(taken)}, for an order of {in_words(self._cart)}"
        return None

    def check_state(self, parts: Sequence[Part]) -> str | None:
        order: Order = parts[0].row.state
        _, inventory, payment, shipping, *_ = parts
        if self._order.approvers and Capture in payment.tried:
            approved = {part.book.service for part in parts if OrderApproved in part.votes}
            if not approved.issuperset(self._order.approvers):
                return "the payment is captured without every approval"
        if order.status is not Status.CONFIRMED:
            if BuyLabel in shipping.tried or inventory.ledger.used:
                return f"the order is {order.status}, but it is dispatched or its stock is sold"
        elif not order.is_abandoned:
            if Capture not in payment.ledger.standing:
                return "the order is confirmed, but not paid for"
            if not (inventory.ledger.held or inventory.ledger.used):
                return "the order is confirmed, but its stock is neither held nor sold"
        if order.saga is Saga.COMPLETED and (
            BuyLabel not in shipping.ledger.standing or inventory.ledger.used != self._cart
        ):
            return "the saga is COMPLETED, but it is not dispatched or its stock is not sold"
        return None

    def _check_call(self, part: Part) -> str | None:
        state = part.row.state
        if isinstance(state, Payment):
            return self._differs(state, "amount_minor", "currency", "payment_method")
        if not isinstance(state, Shipment):
            return None
        is_corrected = _READDRESS in part.ledger.corrections
        address = _CORRECTED if is_corrected else self._order.ship_to
        which = "the corrected address" if is_corrected else "the order's address"
        if state.ship_to != address:
            return f"without {which}"
        if isinstance(part.row.call, BuyLabel) and part.ledger.done.get(Book) != address:
            return f"with no booking for {which}"
        return self._differs(state, "items")

    def _check_event(self, event: object, part: Part) -> str | None:
        if isinstance(event, OrderCreated):
            return self._differs(event, *OrderCreated.model_fields)
        if isinstance(event, ShipmentDispatched) and _BY_HAND in part.ledger.corrections:
            is_kept = event.tracking_code == _BY_HAND.fields["tracking_code"]
            return None if is_kept else "without the operator's tracking code"
        has_amount = hasattr(event, "amount_minor")
        return self._differs(event, "amount_minor", "currency") if has_amount else None

    def _differs(self, holder: object, *fields: str) -> str | None:
        for name in fields:
            if (found := getattr(holder, name)) != (ordered := getattr(self._order, name)):
                return f"with {name} {found!r}, but the order's is {ordered!r}"
        return None
