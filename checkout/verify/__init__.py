"""What `saga verify` demands of the checkout alone: its amounts, quantities and addresses."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from checkout import SERVICES
from checkout.testing import an_order
from checkout.verify.contest import contest
from events import Address, OrderApproved, OrderCreated, ShipmentDispatched
from events.values import NO_ADDRESS
from order_svc.state import Order, Saga, Status
from payment_svc.calls import Capture
from payment_svc.state import Payment
from saga_plan.verify import hooks
from saga_plan.verify.ledger import in_words, units
from saga_plan.verify.moves import Move, Part
from saga_runtime import Fact, Plan
from saga_runtime.decision import Call
from saga_runtime.facts import RUNTIME_FIELDS
from saga_runtime.resolutions import MarkDone, Retry
from saga_runtime.rulebook import Rulebook
from shipping_svc.calls import Book, BuyLabel
from shipping_svc.state import CalledOff, Packed, Shipment

_CORRECTED = Address(
    name="Other", line1="2 Other Road", city="Otherby", postal_code="11111", country="US"
)
_READDRESS = Retry({"ship_to": _CORRECTED.model_dump()})
_BY_HAND = MarkDone({"tracking_code": "bought by hand"})
# Unlike the plain order in each term, so that a rule cannot be right on both by chance.
_LARGE = {
    "items": [
        {"sku": "SKU-77", "quantity": 2, "unit_price_minor": 700},
        {"sku": "SKU-78", "quantity": 5, "unit_price_minor": 310},
        {"sku": "SKU-77", "quantity": 1, "unit_price_minor": 650},
        {"sku": "SKU-78", "quantity": 4, "unit_price_minor": 100, "kind": "digital"},
        {"sku": "WRAPPING", "quantity": 1, "unit_price_minor": 200, "kind": "fee"},
    ],
    "discount_minor": 600,
    "amount_minor": 3600,
    "currency": "EUR",
    "payment_method": "pm_card_mastercard",
    "payment_customer": "cus_1",
    "off_session": True,
    "timeout_s": 900,
}
_DIGITAL = {
    "items": [{"sku": "E-BOOK", "quantity": 1, "unit_price_minor": 7000, "kind": "digital"}],
    "ship_to": NO_ADDRESS.model_dump(),
}
_WAREHOUSE = {"fulfilment": "warehouse"}


class Checks(hooks.Checks):
    contested = "two that compete for the last units"
    abandoning_requests = (CalledOff(),)

    def __init__(self, opening: OrderCreated) -> None:
        self._order = opening
        self._goods = tuple(line for line in opening.items if line.kind == "goods")
        self._cart = units((line.sku, line.quantity) for line in self._goods)
        self.awaited_requests = [Packed()] * (opening.fulfilment == "warehouse")

    @classmethod
    def openings(cls, plan: Plan, guests: Sequence[Rulebook[Any]]) -> list[Fact]:
        """Whoever can approve an order is made to."""
        approvers = [
            book.service
            for book in guests
            if any(OrderApproved in rule.effects for rule in book.rules.values())
        ]
        variants = [_LARGE, {}, *(fields for book in guests for fields in book.sample_orders)]
        variants += [_WAREHOUSE, _DIGITAL]
        orders = [an_order("A", **{"approvers": approvers, **fields}) for fields in variants]
        return [*orders, *(each for each in plan.examples if isinstance(each, OrderCreated))]

    def contest(self, fresh: Sequence[Part], moves: Iterable[Move]) -> int:
        return contest(_of("inventory", fresh), moves, dict(self._cart)) if self._cart else 0

    def corrections(self, book: Rulebook[Any]) -> Sequence[object]:
        return (_READDRESS, _BY_HAND) if book.state is Shipment else ()

    def terms(self, call: Call, state: Any) -> Hashable:
        return state.ship_to if isinstance(call, Book) else None

    def check_move(self, move: Move) -> str | None:
        part, service = move.after, move.after.service
        # A provider's adapter reads the state at each try, so it must be right at any time.
        if part.row.call and (flaw := self._check_call(part)):
            return f"{service} calls {type(part.row.call).__name__} {flaw}"
        if flaw := self._check_warehouse(move):
            return flaw
        if service in SERVICES:
            for event in move.published:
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
        inventory, payment, shipping = (_of(s, parts) for s in ("inventory", "payment", "shipping"))
        if self._order.approvers and Capture in payment.tried:
            approved = {part.service for part in parts if OrderApproved in part.votes}
            if not approved.issuperset(self._order.approvers):
                return "the payment is captured without every approval"
        if order.status is not Status.CONFIRMED:
            if BuyLabel in shipping.tried or inventory.ledger.used:
                return f"the order is {order.status}, but it is dispatched or its stock is sold"
        elif not order.is_abandoned:
            if Capture not in payment.ledger.standing:
                return "the order is confirmed, but not paid for"
            if self._cart and not (inventory.ledger.held or inventory.ledger.used):
                return "the order is confirmed, but its stock is neither held nor sold"
        if order.saga is Saga.COMPLETED and (
            BuyLabel not in shipping.ledger.standing or inventory.ledger.used != self._cart
        ):
            return "the saga is COMPLETED, but it is not dispatched or its stock is not sold"
        return None

    def _check_warehouse(self, move: Move) -> str | None:
        before, call = move.before, move.turn and move.turn.called
        is_first_label = isinstance(call, BuyLabel) and not before.ledger.owed
        if is_first_label and self.awaited_requests and not isinstance(move.message, Packed):
            return "a label is bought before the warehouse has packed the order"
        is_waiting = self.awaited_requests and not (BuyLabel in before.tried or before.ledger.owed)
        if isinstance(move.message, CalledOff) and not (move.is_idle or is_waiting):
            return "an order is called off, though it does not wait at the warehouse"
        return None

    def _check_call(self, part: Part) -> str | None:
        state = part.row.state
        if isinstance(state, Payment):
            if state.off_session != bool(self._order.off_session):
                return "without saying whether the customer is away"
            card = "payment_method", "payment_customer"
            return self._differs(state, "amount_minor", "currency", *card)
        if not isinstance(state, Shipment):
            return None
        if isinstance(part.row.call, Book) and bool(part.ledger.held) != bool(self._goods):
            return "without taking one of the day's slots" if self._goods else "and takes a slot"
        is_corrected = _READDRESS in part.ledger.corrections
        address = _CORRECTED if is_corrected else self._order.ship_to
        which = "the corrected address" if is_corrected else "the order's address"
        if state.ship_to != address:
            return f"without {which}"
        if isinstance(part.row.call, BuyLabel) and part.ledger.done.get(Book) != address:
            return f"with no booking for {which}"
        return None if state.items == self._goods else f"with items {state.items!r}, not its goods"

    def _check_event(self, event: object, part: Part) -> str | None:
        if isinstance(event, OrderCreated):
            return self._differs(event, *OrderCreated.model_fields.keys() - RUNTIME_FIELDS)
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


def _of(service: str, parts: Sequence[Part]) -> Part:
    return next(part for part in parts if part.service == service)
