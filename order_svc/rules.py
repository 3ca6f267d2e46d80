"""An order is the checkout's saga. Beyond the protocol, it keeps its cart and heeds approvers."""

from events import OrderCreated, OrderRefused, ShipmentDispatched
from events.plan import checkout
from order_svc import refunds as refunds  # which registers the second plan's rules
from order_svc.state import Order, Place
from saga_runtime import Fact, Plan
from saga_runtime.protocol.base import Turn
from saga_runtime.protocol.owner import Owner


@checkout.serves("order")
class Orders(Owner[Order]):
    row_type, table, start_request = Order, "orders", Place
    kept_in_columns = (OrderCreated,)
    noun, cancelled_by = "order", "the customer"

    def __init__(self, plan: Plan, service: str) -> None:
        super().__init__(plan, service)
        self._on([OrderRefused], self.heed_refusal, [plan.facts.cancelled])

    def remember(self, turn: Turn[Order], fact: Fact) -> None:
        if isinstance(fact, OrderCreated):
            turn.change(
                items=fact.items,
                ship_to=fact.ship_to if fact.ship_to.country else None,
                amount_minor=fact.amount_minor,
                currency=fact.currency,
                approvers=fact.approvers,
                shipping_minor=fact.shipping_minor,
                tax_minor=fact.tax_minor,
                discount_minor=fact.discount_minor,
                customer_id=fact.customer_id,
                email=fact.email,
                metadata=fact.metadata,
                fulfilment=fact.fulfilment,
            )
        if turn.row.terms:  # a step that was added to the plan may need it again
            super().remember(turn, fact)

    def waits_for_people(self, row: Order) -> bool:
        return row.fulfilment == "warehouse" and row.awaiting in ((), ("shipping",))

    def _note_success(self, turn: Turn[Order], fact: Fact) -> None:
        if isinstance(fact, ShipmentDispatched) and turn.row.is_open:
            turn.change(tracking_code=fact.tracking_code)
        super()._note_success(turn, fact)

    def heed_refusal(self, turn: Turn[Order], event: OrderRefused) -> None:
        """One who is not named as an approver is only being tried out."""
        if event.participant in turn.row.approvers:
            self.cancel(turn, event.unwinding)


rules = Orders(checkout, "order").rules
