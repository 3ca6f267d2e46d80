"""Money is held, then taken last. No payment closes while an intent of its own may hold money."""

from events import (
    CourierBooked,
    OrderApproved,
    OrderCreated,
    PaymentAuthorized,
    PaymentCaptured,
    PaymentRefunded,
    PaymentVoided,
    StockReserved,
)
from events.plan import checkout
from payment_svc import calls
from payment_svc import refunds as refunds  # which registers the second plan's rules
from payment_svc.state import POSITIONS, STALLED_POLL_S, Payment, Status
from saga_runtime import Fact, NotYet, Unwinding
from saga_runtime.decision import Call
from saga_runtime.protocol.base import Turn
from saga_runtime.protocol.columns import ColumnPart
from saga_runtime.protocol.part import rule
from saga_runtime.protocol.route import Leg

_FLAGS = {StockReserved.__name__: "is_stock_held", CourierBooked.__name__: "is_courier_booked"}


@checkout.serves("payment")
class Payments(ColumnPart[Payment]):
    row_type, table, statuses = Payment, "payments", POSITIONS
    holds, noun, refusals_field = "money", "order", "undo_attempt"
    imaged = (
        *("status", "reference", "replaced_intents", "undo_attempt", "is_done_by_hand"),
        *(*_FLAGS.values(), "approved_by", "unwinding", "escalation"),
    )
    kept_in_columns = (OrderCreated,)
    own_calls = {  # noqa: RUF012
        PaymentAuthorized: calls.Authorize,
        PaymentVoided: calls.Void,
        PaymentCaptured: calls.Capture,
        PaymentRefunded: calls.Refund,
    }

    def remember(self, turn: Turn[Payment], fact: Fact) -> None:
        if isinstance(fact, OrderCreated):
            if turn.row.status is Status.NEW:
                turn.change(
                    amount_minor=fact.amount_minor,
                    currency=fact.currency,
                    payment_method=fact.payment_method,
                    payment_customer=fact.payment_customer,
                    off_session=bool(fact.off_session),
                    timeout_s=fact.timeout_s,
                    approvers=fact.approvers,
                )
        elif flag := _FLAGS.get(type(fact).__name__):
            turn.change(**{flag: True})
        else:
            super().remember(turn, fact)

    def knows(self, row: Payment, label: str) -> bool:
        if label == OrderCreated.__name__:
            return bool(row.payment_method)
        return getattr(row, _FLAGS[label]) if label in _FLAGS else super().knows(row, label)

    def may_start(self, turn: Turn[Payment], leg: Leg) -> bool:
        payment = turn.row
        return not (leg.is_pivot and set(payment.approvers).difference(payment.approved_by))

    def call(self, row: Payment, kind: type[Fact]) -> Call:
        if kind is PaymentAuthorized:
            return calls.Authorize(row.authorize_attempt)
        return super().call(row, kind)

    def name_of(self, kind: type[Fact]) -> str:
        return "the void" if kind is PaymentVoided else "the refund"

    @rule
    def note_approval(self, turn: Turn[Payment], event: OrderApproved) -> None:
        if turn.row.is_open and event.participant not in turn.row.approved_by:
            turn.change(approved_by=(*turn.row.approved_by, event.participant))
            self.advance(turn)

    @rule
    def authorization_pending(
        self, turn: Turn[Payment], answer: calls.AuthorizationPending
    ) -> None:
        turn.row = turn.row.without_stall()
        turn.change(reference=turn.row.reference or answer.reference)
        if turn.row.unwinding:  # a void is final, so a request that lands late can hold nothing
            self._void(turn, turn.row.unwinding.reason)
            return
        status = Status.REQUIRES_ACTION if answer.client_secret else Status.AUTHORIZING
        turn.change(status=status, client_secret=answer.client_secret)
        self.take_answer(turn, NotYet(answer.wait_s))

    @rule
    def replace_intent(self, turn: Turn[Payment], answer: calls.IntentAbandoned) -> None:
        payment = turn.row
        if payment.unwinding or not payment.can_replace_intent:
            self._void(turn, "the gateway failed to confirm the payment")
            return
        if answer.reference == payment.reference:
            turn.row = payment.after_authorizing()
            replaced = payment.replaced_intents + 1
            turn.change(status=Status.AUTHORIZING, reference=None, replaced_intents=replaced)
        self.take_answer(turn, NotYet(0))

    @rule
    def authorized(self, turn: Turn[Payment], answer: calls.Authorized) -> None:
        turn.row = turn.row.after_authorizing()
        turn.change(reference=turn.row.reference or answer.reference)
        self.take_answer(turn, answer)

    @rule
    def declined(self, turn: Turn[Payment], answer: calls.Declined) -> None:
        if turn.row.reference and turn.row.reference != answer.reference:  # it may hold money
            self._void(turn, answer.reason)
        else:
            turn.row = turn.row.after_authorizing()
            self.take_answer(turn, answer)

    @rule
    def capture_settled(
        self, turn: Turn[Payment], answer: calls.Captured | calls.CaptureRefused
    ) -> None:
        turn.row = turn.row.without_stall()
        self.take_answer(turn, answer)

    @rule
    def undo_pending(self, turn: Turn[Payment], answer: calls.UndoPending) -> None:
        turn.row = turn.row.without_stall()
        self.take_answer(turn, NotYet(answer.wait_s))

    @rule
    def escalate_stall(self, turn: Turn[Payment], answer: calls.Stalled) -> None:
        turn.row = turn.row.with_stall(answer.cause)
        self.take_answer(turn, NotYet(STALLED_POLL_S))

    def _void(self, turn: Turn[Payment], reason: str) -> None:
        """The authorization ends with no final answer, so its intent is cancelled."""
        why = turn.row.unwinding or Unwinding(failed_step="payment", reason=reason)
        turn.row = turn.row.after_authorizing()
        turn.change(unwinding=why)
        self.undo(turn, turn.route.legs_of[self.service][0], why)


rules = Payments(checkout, "payment").rules
