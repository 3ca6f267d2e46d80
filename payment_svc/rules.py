"""Money is held, then taken last. Whatever a cancelled order took or held is given back."""

from typing import Never

from events import (
    CourierBooked,
    CourierReleased,
    CourierUnavailable,
    OrderAbandoned,
    OrderApproved,
    OrderCancelled,
    OrderCreated,
    PaymentAuthorized,
    PaymentCaptured,
    PaymentCaptureFailed,
    PaymentDeclined,
    PaymentRefunded,
    PaymentVoided,
    StepSkipped,
    StockReserved,
    Unwinding,
)
from payment_svc.calls import (
    AuthorizationPending,
    Authorize,
    Authorized,
    Capture,
    Captured,
    CaptureRefused,
    Declined,
    IntentAbandoned,
    Refund,
    Stalled,
    Undone,
    UndoPending,
    UndoRefused,
    Void,
)
from payment_svc.state import UNDO_FAILED, UNDONE, Payment, Status
from saga_runtime.decision import DeadlinePassed, Decision, doubling_s, overdue_after_s, replace
from saga_runtime.resolutions import MarkDone, Retry
from saga_runtime.rulebook import Rulebook

rules = Rulebook("payment", Payment)

Closing = PaymentDeclined | PaymentVoided | PaymentRefunded | StepSkipped
_FIRST_UNDO_RETRY_S = 60
_UNDO_RETRY_CAP_S = 6 * 60 * 60
_STALLED_POLL_S = 10


@rules.on()
def note_terms(event: OrderCreated, payment: Payment) -> Decision[Payment, Authorize]:
    if payment.status is not Status.NEW:
        return Decision(payment)
    return _authorize_when_ready(
        replace(
            payment,
            amount_minor=event.amount_minor,
            currency=event.currency,
            payment_method=event.payment_method,
            timeout_s=event.timeout_s,
            approvers=event.approvers,
        )
    )


@rules.on()
def authorize(_: StockReserved, payment: Payment) -> Decision[Payment, Authorize]:
    return _authorize_when_ready(replace(payment, is_stock_held=True))


@rules.on()
def authorization_pending(
    result: AuthorizationPending, payment: Payment
) -> Decision[Payment, Authorize | Void]:
    payment = replace(payment.without_stall(), reference=payment.reference or result.reference)
    if payment.unwinding:  # a void is final, so a request that lands late can hold nothing
        return _void(payment.after_authorizing())
    status = Status.REQUIRES_ACTION if result.client_secret else Status.AUTHORIZING
    payment = replace(payment, status=status, client_secret=result.client_secret)
    return Decision(payment, Authorize(payment.authorize_attempt, result.wait_s))


@rules.on()
def replace_intent(
    result: IntentAbandoned, payment: Payment
) -> Decision[Payment, Authorize | Void]:
    if payment.unwinding or not payment.can_replace_intent:
        return _fail(payment, "the gateway failed to confirm the payment")
    if result.reference == payment.reference:
        payment = replace(
            payment.after_authorizing(),
            status=Status.AUTHORIZING,
            reference=None,
            replaced_intents=payment.replaced_intents + 1,
        )
    return Decision(payment, Authorize(payment.authorize_attempt))


@rules.on()
def authorized(result: Authorized, payment: Payment) -> Decision[Payment, PaymentAuthorized | Void]:
    reference = payment.reference or result.reference
    payment = replace(payment.after_authorizing(), status=Status.AUTHORIZED, reference=reference)
    if payment.unwinding:
        return _void(payment)
    event = PaymentAuthorized(
        order_id=payment.order_id, amount_minor=payment.amount_minor, currency=payment.currency
    )
    return Decision(payment, event, deadline_s=overdue_after_s(payment.timeout_s))


@rules.on()
def declined(result: Declined, payment: Payment) -> Decision[Payment, PaymentDeclined | Void]:
    if payment.reference and payment.reference != result.reference:  # it may still hold money
        return _fail(payment, result.reason)
    why = Unwinding(failed_step="payment", reason=result.reason)
    payment = replace(payment.after_authorizing(), status=Status.DECLINED, unwinding=why)
    return Decision(payment, PaymentDeclined(order_id=payment.order_id, unwinding=why))


@rules.on()
def capture(_: CourierBooked, payment: Payment) -> Decision[Payment, Capture]:
    if payment.status is not Status.AUTHORIZED:
        return Decision(payment)
    return _capture_when_ready(replace(payment, is_courier_booked=True))


@rules.on()
def note_approval(event: OrderApproved, payment: Payment) -> Decision[Payment, Capture]:
    if event.participant in payment.approved_by or not payment.is_open:
        return Decision(payment)
    return _capture_when_ready(
        replace(payment, approved_by=(*payment.approved_by, event.participant))
    )


@rules.on()
def captured(_: Captured, payment: Payment) -> Decision[Payment, PaymentCaptured | Refund]:
    event = PaymentCaptured(
        order_id=payment.order_id, amount_minor=payment.amount_minor, currency=payment.currency
    )
    if payment.unwinding:  # the order was cancelled while the capture was in flight
        return Decision(replace(payment.without_stall(), status=Status.REFUNDING), event, Refund())
    return Decision(replace(payment, status=Status.CHARGED, escalation=None), event)


@rules.on()
def capture_refused(
    result: CaptureRefused, payment: Payment
) -> Decision[Payment, PaymentCaptureFailed | Void]:
    payment = payment.without_stall()
    if payment.unwinding:
        return _void(payment)
    why = Unwinding(failed_step="payment", reason=result.reason)
    event = PaymentCaptureFailed(order_id=payment.order_id, unwinding=why)
    return Decision(replace(payment, status=Status.CAPTURE_FAILED), event)


@rules.on()
def undo(
    event: CourierUnavailable | CourierReleased | OrderCancelled | OrderAbandoned, payment: Payment
) -> Decision[Payment, Void | Refund | Closing]:
    if payment.status in UNDONE:
        if event.wants_answer:
            return Decision(payment, _closing(payment, event.attempt))
        return Decision(payment)
    if payment.unwinding:
        return Decision(payment)
    payment = replace(payment, unwinding=event.unwinding)
    match payment.status:
        case Status.NEW:
            payment = replace(payment, status=Status.SKIPPED)
            return Decision(payment, _closing(payment))
        case Status.AUTHORIZED | Status.CAPTURE_FAILED:
            return _void(payment)
        case Status.CHARGED:
            return _refund(payment)
    return Decision(payment)  # a call is unsettled, and its result will be undone


@rules.on()
def undone(_: Undone, payment: Payment) -> Decision[Payment, Closing]:
    assert payment.unwinding
    if payment.status in (Status.VOIDING, Status.VOID_FAILED):
        status, why = Status.VOIDED, payment.unwinding.then("payment_voided")
    else:
        status, why = Status.REFUNDED, payment.unwinding.then("payment_refunded")
    payment = replace(payment, status=status, unwinding=why, escalation=None)
    return Decision(payment, _closing(payment))


@rules.on()
def undo_pending(result: UndoPending, payment: Payment) -> Decision[Payment, Void | Refund]:
    call = Void if payment.status is Status.VOIDING else Refund
    return Decision(payment.without_stall(), call(payment.undo_attempt, result.wait_s))


@rules.on()
def escalate_stall(
    result: Stalled, payment: Payment
) -> Decision[Payment, Authorize | Capture | Void | Refund]:
    payment = payment.with_stall(result.cause)
    match payment.status:
        case Status.CAPTURING:
            return Decision(payment, Capture(wait_s=_STALLED_POLL_S))
        case Status.VOIDING:
            return Decision(payment, Void(payment.undo_attempt, _STALLED_POLL_S))
        case Status.REFUNDING:
            return Decision(payment, Refund(payment.undo_attempt, _STALLED_POLL_S))
    return Decision(payment, Authorize(payment.authorize_attempt, _STALLED_POLL_S))


@rules.on()
def undo_refused(result: UndoRefused, payment: Payment) -> Decision[Payment, Never]:
    is_void = payment.status is Status.VOIDING
    retry_s = doubling_s(_FIRST_UNDO_RETRY_S, payment.undo_attempt, _UNDO_RETRY_CAP_S)
    payment = replace(
        payment,
        status=Status.VOID_FAILED if is_void else Status.REFUND_FAILED,
        undo_attempt=payment.undo_attempt + 1,
        escalation=f"the {'void' if is_void else 'refund'} was refused: {result.reason}",
    )
    return Decision(payment, deadline_s=retry_s)


@rules.on()
def retry_or_escalate(_: DeadlinePassed, payment: Payment) -> Decision[Payment, Void | Refund]:
    if payment.status in UNDO_FAILED or not payment.is_open:
        return retry(Retry(), payment)
    if payment.unwinding:
        return Decision(payment)  # it is being undone already
    # Never a void: only the order service may decide that the order is off.
    return Decision(replace(payment, escalation="money is held past the order's deadline"))


@rules.on()
def retry(_: Retry, payment: Payment) -> Decision[Payment, Void | Refund]:
    if payment.status is Status.VOID_FAILED:
        return _void(payment)
    return _refund(payment) if payment.status is Status.REFUND_FAILED else Decision(payment)


@rules.on()
def mark_undone(_: MarkDone, payment: Payment) -> Decision[Payment, Closing]:
    if payment.status not in UNDO_FAILED:
        return Decision(payment)
    return undone(Undone(), replace(payment, is_done_by_hand=True))


def _authorize_when_ready(payment: Payment) -> Decision[Payment, Authorize]:
    if payment.status is Status.NEW and payment.payment_method and payment.is_stock_held:
        return Decision(replace(payment, status=Status.AUTHORIZING), Authorize())
    return Decision(payment)


def _capture_when_ready(payment: Payment) -> Decision[Payment, Capture]:
    is_approved = all(approver in payment.approved_by for approver in payment.approvers)
    if payment.status is Status.AUTHORIZED and payment.is_courier_booked and is_approved:
        return Decision(replace(payment, status=Status.CAPTURING), Capture())
    return Decision(payment)


def _fail(payment: Payment, reason: str) -> Decision[Payment, Void]:
    why = payment.unwinding or Unwinding(failed_step="payment", reason=reason)
    return _void(replace(payment.after_authorizing(), unwinding=why))


def _void(payment: Payment) -> Decision[Payment, Void]:
    return Decision(replace(payment, status=Status.VOIDING), Void(payment.undo_attempt))


def _refund(payment: Payment) -> Decision[Payment, Refund]:
    return Decision(replace(payment, status=Status.REFUNDING), Refund(payment.undo_attempt))


def _closing(payment: Payment, attempt: int = 0) -> Closing:
    order_id, why = payment.order_id, payment.unwinding
    assert why
    match payment.status:
        case Status.DECLINED:
            return PaymentDeclined(order_id=order_id, attempt=attempt, unwinding=why)
        case Status.VOIDED:
            return PaymentVoided(order_id=order_id, attempt=attempt, unwinding=why)
        case Status.REFUNDED:
            return PaymentRefunded(
                order_id=order_id,
                attempt=attempt,
                unwinding=why,
                amount_minor=payment.amount_minor,
                currency=payment.currency,
            )
    return StepSkipped(order_id=order_id, attempt=attempt, participant="payment")
