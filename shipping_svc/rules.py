"""A courier is booked before the money moves. The label, which is final, waits for the verdict."""

from collections.abc import Iterable
from typing import Any

from events import (
    Address,
    CourierBooked,
    CourierReleased,
    OrderConfirmed,
    OrderCreated,
    PaymentAuthorized,
    ShipmentDispatched,
)
from events.plan import checkout
from saga_runtime import Fact, Refusal, Unwinding
from saga_runtime.decision import Call, give_back, take
from saga_runtime.protocol.base import Turn
from saga_runtime.protocol.columns import ColumnPart
from saga_runtime.protocol.part import rule
from saga_runtime.protocol.route import Leg
from saga_runtime.protocol.rows import Phase
from saga_runtime.resolutions import Retry
from shipping_svc import calls
from shipping_svc.state import CALLED_OFF, POSITIONS, UNDONE, CalledOff, Packed, Shipment, Status

_WHEN_ABANDONING = {Phase.UNDOING: Status.ABANDONING, Phase.UNDONE: Status.ABANDONED}


@checkout.serves("shipping")
class Shipments(ColumnPart[Shipment]):
    row_type, table, statuses = Shipment, "shipments", POSITIONS
    holds, noun, refusals_field = "a courier", "order", "label_attempt"
    imaged = (
        *("status", "reference", "tracking_code", "slot_day", "label_attempt", "is_done_by_hand"),
        *("label_url", "awaits_packing", "is_authorized", "unwinding", "escalation"),
    )
    kept_in_columns = (OrderCreated,)
    reads_counters = True
    own_calls = {  # noqa: RUF012
        CourierBooked: calls.Book,
        CourierReleased: calls.Release,
        ShipmentDispatched: calls.BuyLabel,
    }

    def counters_for(self, fact: Fact) -> Iterable[str]:
        """Storage answers with today's date and its free slots, or nothing if there is no limit."""
        return ["today"]

    def counted(self, row: Shipment) -> dict[str, tuple[int, int]]:
        return {} if row.status in UNDONE else dict.fromkeys(row.slot, (1, 0))

    def remember(self, turn: Turn[Shipment], fact: Fact) -> None:
        if isinstance(fact, OrderCreated):
            if turn.row.status is Status.NEW:
                turn.change(
                    ship_to=fact.ship_to,
                    items=fact.goods,
                    currency=fact.currency,
                    timeout_s=fact.timeout_s,
                    awaits_packing=fact.fulfilment == "warehouse",
                )
        elif isinstance(fact, PaymentAuthorized):
            turn.change(is_authorized=True)
        else:
            super().remember(turn, fact)

    def knows(self, row: Shipment, label: str) -> bool:
        if label == OrderCreated.__name__:
            return bool(row.timeout_s)
        return (
            row.is_authorized if label == PaymentAuthorized.__name__ else super().knows(row, label)
        )

    def is_abandoning(self, row: Shipment) -> bool:
        return row.status in _WHEN_ABANDONING.values() or super().is_abandoning(row)

    def may_start(self, turn: Turn[Shipment], leg: Leg) -> bool | Refusal:
        if leg.is_after_pivot:
            return not turn.row.awaits_packing
        if not (turn.available and turn.row.items):
            return True
        if turn.available[day := max(turn.available)] < 1:
            return Refusal(f"every courier slot for {day} is taken")
        turn.change(slot_day=day)
        turn.adjustments.append(take(turn.row.slot))
        return True

    def move(self, turn: Turn[Shipment], leg: Leg, phase: Phase) -> None:
        if turn.row.unwinding and self.is_abandoning(turn.row):
            turn.change(status=_WHEN_ABANDONING[phase])
        else:
            super().move(turn, leg, phase)
        if turn.row.slot_day and phase in (Phase.REFUSED, Phase.UNDONE):
            turn.adjustments.append(give_back(turn.row.slot))

    def call(self, row: Shipment, kind: type[Fact]) -> Call:
        return calls.Release() if kind is CourierReleased else super().call(row, kind)

    def name_of(self, kind: type[Fact]) -> str:
        return "the label"

    def by_hand[F: Fact](self, turn: Turn[Shipment], kind: type[F], fields: dict[str, Any]) -> F:
        return super().by_hand(turn, kind, {"tracking_code": "", **fields})

    def retry(self, turn: Turn[Shipment], request: Retry) -> None:
        is_refused = turn.row.status is Status.DISPATCH_FAILED
        if address := request.fields.get("ship_to"):
            if not is_refused:
                return
            turn.change(ship_to=Address(**address), is_readdressed=True)
        if is_refused and turn.row.is_readdressed:
            turn.change(status=Status.REBOOKING)  # the booking is still for the old address
            turn.effects.append(calls.Book(turn.row.label_attempt))
        else:
            super().retry(turn, request)

    def is_at_the_warehouse(self, row: Shipment) -> bool:
        """Paid for, and neither packed nor called off."""
        is_waiting = row.awaits_packing and row.status is Status.BOOKED and not row.unwinding
        return is_waiting and self.knows(row, OrderConfirmed.__name__)

    @rule
    def dispatch(self, turn: Turn[Shipment], _: Packed) -> None:
        if self.is_at_the_warehouse(turn.row):
            turn.change(awaits_packing=False)
            self.advance(turn)

    @rule
    def call_off(self, turn: Turn[Shipment], _: CalledOff) -> None:
        if self.is_at_the_warehouse(turn.row):
            self.give_up(turn, Unwinding(failed_step=self.service, reason=CALLED_OFF))

    @rule
    def booked(self, turn: Turn[Shipment], answer: calls.Booked) -> None:
        turn.change(reference=answer.reference)
        if turn.row.status is Status.REBOOKING:
            turn.change(is_readdressed=False)
            self.start(turn, turn.route.finishing[self.service])
        else:
            self.take_answer(turn, answer)

    @rule
    def label_bought(self, turn: Turn[Shipment], answer: calls.LabelBought) -> None:
        turn.change(tracking_code=answer.tracking_code, label_url=answer.label_url)
        self.take_answer(turn, answer)


rules = Shipments(checkout, "shipping").rules
