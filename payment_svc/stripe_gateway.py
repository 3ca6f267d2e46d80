"""Stripe as the gateway: one PaymentIntent an order, captured manually.

Idempotency keys expire, so safety does not rest on them. The intent's id is stored before it is
confirmed, Stripe lets an intent be authorized, captured and refunded in full only once, and every
doubt is settled by reading it.
"""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from stripe import PaymentIntent, RequestOptions
from stripe.params import PaymentIntentCreateParams, RefundCreateParams, RefundListParams

from payment_svc.calls import (
    AuthorizationPending,
    Authorized,
    Captured,
    CaptureRefused,
    Declined,
    Undone,
    UndoPending,
    UndoRefused,
)
from payment_svc.state import Payment
from payment_svc.stripe_amounts import stripe_amount
from payment_svc.stripe_api import (
    CardRefusedError,
    RefusedError,
    ReplayedFailureError,
    StripeApi,
    StripeLane,
    is_replay,
    keyed,
)
from saga_runtime.decision import CallContext
from saga_runtime.errors import OutageError
from saga_runtime.providers import codes

T = TypeVar("T")
Undoing = Undone | UndoPending | UndoRefused

_CUSTOMER_POLL_CAP_S = 10
_UNDO_POLL_CAP_S = 60 * 60
# The statuses in which each action still has something to do.
_FROM = {
    "confirm": {"requires_confirmation"},
    "capture": {"requires_capture"},
    "cancel": {
        "requires_payment_method",
        "requires_confirmation",
        "requires_action",
        "requires_capture",
    },
}


class StripeGateway:
    def __init__(self, api: StripeApi) -> None:
        self._intents, self._refunds = api.v1.payment_intents, api.v1.refunds
        # Apart, so that a burst of new orders holds up none that is further along.
        self._creating, self._confirming = api.lane(), api.lane()
        self._capturing, self._other = api.lane(), api.lane()

    async def authorize(
        self, payment: Payment, request: CallContext
    ) -> Authorized | AuthorizationPending | Declined:
        if payment.unwinding:  # the void that follows settles whatever came of earlier tries
            return AuthorizationPending(payment.reference or "")
        if not payment.reference:
            async with self._creating.turn():
                return await self._create(payment, request)
        lane = self._other if payment.client_secret else self._confirming
        async with lane.turn():
            return await self._confirm(lane, payment, request)

    async def capture(self, payment: Payment, request: CallContext) -> Captured | CaptureRefused:
        async with self._capturing.turn():
            try:
                intent = await self._advance(self._capturing, "capture", payment, request)
            except RefusedError as refusal:
                return CaptureRefused(f"Stripe refused the capture: {refusal}")
        if intent.status == "succeeded":
            return Captured()
        if intent.status == "canceled":
            return CaptureRefused("the hold on the card has expired, or was cancelled at Stripe")
        raise OutageError(f"the capture is not final: the payment is {intent.status}")

    async def void(self, payment: Payment, request: CallContext) -> Undoing:
        if not payment.reference:  # then nothing was ever confirmed
            return Undone()
        async with self._other.turn():
            try:
                intent = await self._advance(self._other, "cancel", payment, request)
            except RefusedError as refusal:
                return UndoRefused(str(refusal))
        if intent.status == "succeeded":  # captured behind our back, or by a request that came late
            return await self.refund(payment, request)
        if intent.status == "canceled":
            return Undone()
        return UndoPending(_poll_s(intent.created, _UNDO_POLL_CAP_S))

    async def refund(self, payment: Payment, request: CallContext) -> Undoing:
        assert payment.reference
        attempt = request.key.rpartition("/")[2]
        params: RefundCreateParams = {
            "payment_intent": payment.reference,
            "metadata": {"order_id": payment.order_id, "attempt": attempt},
        }
        post = partial(self._refunds.create_async, params)
        async with self._other.turn():
            # Always read first: an earlier try, or a person, may have refunded it.
            if known := await self._refund_so_far(payment, attempt):
                return known
            try:
                made = await _post(self._other, post, keyed(payment.reference, attempt))
            except RefusedError as refusal:
                return await self._refund_so_far(payment, attempt) or UndoRefused(str(refusal))
        return Undone() if made.status == "succeeded" and not is_replay(made) else UndoPending(1)

    async def _refund_so_far(self, payment: Payment, attempt: str) -> Undoing | None:
        assert payment.reference
        query: RefundListParams = {"payment_intent": payment.reference, "limit": 100}
        refunds = (await self._other.send(partial(self._refunds.list_async, query))).data
        paid = sum(refund.amount for refund in refunds if refund.status == "succeeded")
        if paid == stripe_amount(payment.amount_minor, payment.currency):
            return Undone()
        for refund in refunds:
            if refund.status in ("pending", "requires_action"):
                return UndoPending(_poll_s(refund.created, _UNDO_POLL_CAP_S))
        for refund in refunds:
            if getattr(refund.metadata, "attempt", None) == attempt:
                return UndoRefused(codes(refund.status, getattr(refund, "failure_reason", None)))
        return None

    async def _create(
        self, payment: Payment, request: CallContext
    ) -> AuthorizationPending | Declined:
        """An intent that is never confirmed holds nothing, so a spare one does no harm."""
        if (amount := stripe_amount(payment.amount_minor, payment.currency)) is None:
            return Declined(f"Stripe cannot charge this fraction of a {payment.currency}")
        params: PaymentIntentCreateParams = {
            "amount": amount,
            "currency": payment.currency.lower(),
            "payment_method": payment.payment_method,
            "capture_method": "manual",
            "automatic_payment_methods": {"enabled": True, "allow_redirects": "never"},
            "metadata": {"order_id": payment.order_id},
        }
        lane, create = self._creating, partial(self._intents.create_async, params)
        try:
            intent = await _post(lane, create, keyed(request.key, params))
            if is_replay(intent) and (await self._read(lane, intent.id)).status != intent.status:
                # Another deployment on this account has used it, for an order of the same id.
                intent = await lane.send(create)
        except RefusedError as refusal:
            return Declined(f"Stripe refused the payment: {refusal}")
        return AuthorizationPending(intent.id)

    async def _confirm(
        self, lane: StripeLane, payment: Payment, request: CallContext
    ) -> Authorized | AuthorizationPending | Declined:
        if payment.client_secret:  # it is confirmed already, and waits for the customer
            request = request._replace(is_repeat=True)
        try:
            intent = await self._advance(lane, "confirm", payment, request)
        except CardRefusedError as refusal:
            return Declined(f"the card was declined: {refusal}")
        except RefusedError as refusal:
            why = f"Stripe refused the payment: {refusal}"
        else:
            if intent.status in ("requires_capture", "succeeded"):
                return Authorized(intent.id)
            if intent.status == "canceled":
                return Declined("the payment was cancelled at Stripe")
            if intent.status != "requires_payment_method":
                secret = intent.client_secret if intent.status == "requires_action" else None
                wait_s = _poll_s(intent.created, _CUSTOMER_POLL_CAP_S)
                return AuthorizationPending(intent.id, secret, wait_s)
            error = intent.last_payment_error
            named = codes(getattr(error, "code", None), getattr(error, "decline_code", None))
            why = f"the card was declined: {named}"
        # Until it is cancelled, whoever has its secret could still put a hold on a card.
        intent = await self._advance(lane, "cancel", payment, request._replace(is_repeat=False))
        return Declined(why) if intent.status == "canceled" else AuthorizationPending(intent.id)

    async def _advance(
        self, lane: StripeLane, action: str, payment: Payment, request: CallContext
    ) -> PaymentIntent:
        """The intent as it is once `action` is done, or no longer applies."""
        intent_id = payment.reference
        assert intent_id
        if request.is_repeat:
            intent = await self._read(lane, intent_id)
            if intent.status not in _FROM[action]:
                return intent
        params = {"use_stripe_sdk": True} if action == "confirm" else {}
        post = partial(getattr(self._intents, f"{action}_async"), intent_id, params)
        try:
            intent = await _post(lane, post, keyed(intent_id, action, request.key))
        except RefusedError as refusal:
            if action == "confirm" and isinstance(refusal, CardRefusedError):
                raise  # a decline takes the card off the intent, so it is final
            intent = await self._read(lane, intent_id)
            if intent.status in _FROM[action]:
                raise
            return intent
        return await self._read(lane, intent_id) if is_replay(intent) else intent

    async def _read(self, lane: StripeLane, intent_id: str) -> PaymentIntent:
        return await lane.send(partial(self._intents.retrieve_async, intent_id))


async def _post(lane: StripeLane, post: Callable[..., Awaitable[T]], key: RequestOptions) -> T:
    try:
        return await lane.send(partial(post, options=key))
    except ReplayedFailureError:
        # This key is of no more use. Should its 500 take effect after all, the intent's status
        # makes Stripe refuse whichever of the two requests comes second.
        return await lane.send(post)


def _poll_s(created_at: int, cap_s: float) -> float:
    """The longer something has taken, the less often it is asked about."""
    return min(max((time.time() - created_at) / 10, 1), cap_s)
