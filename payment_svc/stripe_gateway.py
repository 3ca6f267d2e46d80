"""Stripe as the gateway: one live PaymentIntent an order, captured manually.

Idempotency keys expire, so safety does not rest on them. The intent's id is stored before it is
confirmed, Stripe lets an intent be authorized, captured and refunded in full only once, and every
doubt is settled by reading it.
"""

from collections.abc import Set
from functools import partial
from typing import NamedTuple

from stripe import PaymentIntent
from stripe.params import PaymentIntentCreateParams

from payment_svc.calls import (
    AuthorizationPending,
    Authorized,
    Captured,
    CaptureRefused,
    Declined,
    IntentAbandoned,
    PartialRefund,
    Stalled,
    Undone,
    UndoPending,
    UndoRefused,
)
from payment_svc.gateway import Authorizing, Capturing, Undoing
from payment_svc.state import Payment
from payment_svc.stripe_amounts import stripe_amount
from payment_svc.stripe_api import (
    CardRefusedError,
    RefusedError,
    StripeApi,
    StripeLane,
    is_replay,
    poll_s,
)
from payment_svc.stripe_keys import MAX_KEYS, KeysUsedUpError, post_with_keys
from payment_svc.stripe_refunds import UNDO_POLL_CAP_S, Refunds
from saga_runtime.decision import CallContext
from saga_runtime.errors import OutageError
from saga_runtime.providers.settings import codes

_CUSTOMER_POLL_CAP_S = 10
_UNAUTHORIZED = frozenset({"requires_payment_method", "requires_confirmation", "requires_action"})
# Stored on the intent, so that any replica can tell why it was cancelled.
_ABANDONED = "abandoned"
_NEEDS_AUTHENTICATION = "authentication_required"


class _Action(NamedTuple):
    name: str
    endpoint: str
    params: dict[str, object]
    statuses: Set[str]  # in which it still has something to do
    keys: int = MAX_KEYS


# Stripe lets an intent be confirmed again, as after a decline, so this has no second key.
_CONFIRM = _Action("confirm", "confirm", {"use_stripe_sdk": True}, {"requires_confirmation"}, 1)
# Stripe takes `off_session` only with a confirmation.
_CONFIRM_OFF_SESSION = _CONFIRM._replace(params={"off_session": True})
_CAPTURE = _Action("capture", "capture", {}, {"requires_capture"})
_CANCEL = _Action("cancel", "cancel", {}, {*_UNAUTHORIZED, "requires_capture"})
_ABANDON = _Action(
    "abandon", "cancel", {"cancellation_reason": _ABANDONED}, {"requires_confirmation"}
)


class StripeGateway:
    def __init__(self, api: StripeApi) -> None:
        self._intents = api.v1.payment_intents
        # Apart, so that a burst of new orders holds up none that is further along.
        self._creating, self._confirming = api.lane(), api.lane()
        self._capturing, self._other = api.lane(), api.lane()
        self._refunds = Refunds(api, self._other)

    async def authorize(self, payment: Payment, request: CallContext) -> Authorizing:
        if payment.unwinding:  # the void that follows settles whatever came of earlier tries
            return AuthorizationPending(payment.reference or "")
        try:
            if not payment.reference:
                async with self._creating.turn():
                    return await self._create(payment, request)
            lane = self._other if payment.client_secret else self._confirming
            async with lane.turn():
                return await self._authorize_intent(lane, payment, request)
        except KeysUsedUpError as failure:
            return Stalled(str(failure))

    async def capture(self, payment: Payment, request: CallContext) -> Capturing:
        async with self._capturing.turn():
            try:
                intent = await self._advance(self._capturing, _CAPTURE, payment, request)
            except RefusedError as refusal:
                return CaptureRefused(f"Stripe refused the capture: {refusal}")
            except KeysUsedUpError as failure:
                return Stalled(str(failure))
        if intent.status == "succeeded":
            return Captured()
        if intent.status == "canceled" or intent.status in _UNAUTHORIZED:
            return CaptureRefused("the hold on the card has expired, or was cancelled at Stripe")
        raise OutageError(f"the capture is not final: the payment is {intent.status}")

    async def void(self, payment: Payment, request: CallContext) -> Undoing:
        if not payment.reference:  # then nothing was confirmed, or it is cancelled already
            return Undone()
        async with self._other.turn():
            try:
                intent = await self._advance(self._other, _CANCEL, payment, request)
            except RefusedError as refusal:
                return UndoRefused(str(refusal))
            except KeysUsedUpError as failure:
                return Stalled(str(failure))
        if intent.status == "succeeded":  # captured behind our back, or by a request that came late
            return await self.refund(payment, request)
        if intent.status == "canceled":
            return Undone()
        return UndoPending(poll_s(intent.created, UNDO_POLL_CAP_S))

    async def refund(self, payment: Payment, request: CallContext) -> Undoing:
        return await self._refunds.refund(payment, request)

    async def refund_part(self, refund: PartialRefund, request: CallContext) -> Undoing:
        return await self._refunds.refund_part(refund, request)

    async def _create(
        self, payment: Payment, request: CallContext
    ) -> AuthorizationPending | Declined:
        """An intent that is never confirmed holds nothing, so a spare one does no harm."""
        if (amount := stripe_amount(payment.amount_minor, payment.currency)) is None:
            return Declined(f"Stripe cannot charge this fraction of a {payment.currency}")
        owner = {"deployment": request.deployment} if request.deployment else {}
        params: PaymentIntentCreateParams = {
            "amount": amount,
            "currency": payment.currency.lower(),
            "payment_method": payment.payment_method,
            "capture_method": "manual",
            "automatic_payment_methods": {"enabled": True, "allow_redirects": "never"},
            "metadata": {"order_id": payment.order_id, **owner},
        }
        if payment.payment_customer:
            params["customer"] = payment.payment_customer
        create = partial(self._intents.create_async, params)
        try:
            # The key covers the deployment, so a replayed intent is ours, however far it has got.
            intent = await post_with_keys(self._creating, create, (request.key, params))
        except RefusedError as refusal:
            return Declined(_why_refused(refusal, payment))
        return AuthorizationPending(intent.id)

    async def _authorize_intent(
        self, lane: StripeLane, payment: Payment, request: CallContext
    ) -> Authorizing:
        try:
            intent = await self._confirm_or_abandon(lane, payment, request)
        except CardRefusedError as refusal:
            why = _why_declined(str(refusal), payment)
            if not (payment.payment_customer or payment.off_session):
                return Declined(why, payment.reference)
        except RefusedError as refusal:
            why = _why_refused(refusal, payment)
        else:
            if intent.status == "requires_payment_method":
                error = intent.last_payment_error
                named = codes(getattr(error, "code", None), getattr(error, "decline_code", None))
                why = _why_declined(named, payment)
            elif intent.status == "requires_action" and payment.off_session:
                why = _why_declined(_NEEDS_AUTHENTICATION, payment)
            else:
                return _authorization_of(intent, payment)
        # Until it is cancelled, whoever has its secret could still put a hold on a card.
        intent = await self._advance(lane, _CANCEL, payment, request._replace(is_repeat=False))
        if intent.status == "canceled":
            return Declined(why, intent.id)
        return AuthorizationPending(intent.id, wait_s=1)

    async def _confirm_or_abandon(
        self, lane: StripeLane, payment: Payment, request: CallContext
    ) -> PaymentIntent:
        if payment.client_secret:  # it is confirmed already, and waits for the customer
            request = request._replace(is_repeat=True)
        confirm = _CONFIRM_OFF_SESSION if payment.off_session else _CONFIRM
        try:
            intent = await self._advance(lane, confirm, payment, request)
            if payment.off_session and intent.status == "canceled":
                # An earlier try may have cancelled it after a decline, which only a replay shows.
                await self._advance(lane, confirm, payment, request._replace(is_repeat=False))
            return intent
        except KeysUsedUpError:
            if not payment.can_replace_intent:
                raise
        # Stripe may yet confirm it, so no other intent is made until this one is cancelled.
        return await self._advance(lane, _ABANDON, payment, request._replace(is_repeat=False))

    async def _advance(
        self, lane: StripeLane, action: _Action, payment: Payment, request: CallContext
    ) -> PaymentIntent:
        """The intent as it is once `action` is done, or no longer applies."""
        intent_id = payment.reference
        assert intent_id
        if request.is_repeat:
            intent = await self._read(lane, intent_id)
            if intent.status not in action.statuses:
                return intent
        post = partial(getattr(self._intents, f"{action.endpoint}_async"), intent_id, action.params)
        try:
            identity = intent_id, action.name, request.key
            intent = await post_with_keys(lane, post, identity, action.keys)
        except (RefusedError, KeysUsedUpError) as failure:
            if action.name == _CONFIRM.name and isinstance(failure, CardRefusedError):
                raise  # a decline takes the card off the intent, so it is final
            intent = await self._read(lane, intent_id)
            if intent.status in action.statuses:
                raise
            return intent
        return await self._read(lane, intent_id) if is_replay(intent) else intent

    async def _read(self, lane: StripeLane, intent_id: str) -> PaymentIntent:
        return await lane.send(partial(self._intents.retrieve_async, intent_id))


def _why_declined(named: str, payment: Payment) -> str:
    why = f"the card was declined: {named}"
    if payment.off_session and _NEEDS_AUTHENTICATION in named:
        return f"{why}. Its bank wants 3-D Secure: order again with the customer present"
    return why


def _why_refused(refusal: RefusedError, payment: Payment) -> str:
    why = f"Stripe refused the payment: {refusal}"
    if "parameter_missing" in str(refusal) and not payment.payment_customer:
        return f"{why}. A saved card needs its `payment_customer`"
    return why


def _authorization_of(intent: PaymentIntent, payment: Payment) -> Authorizing:
    if intent.status in ("requires_capture", "succeeded"):
        return Authorized(intent.id)
    if intent.status == "canceled":
        if intent.cancellation_reason == _ABANDONED and not payment.client_secret:
            return IntentAbandoned(intent.id)
        return Declined("the payment was cancelled at Stripe", intent.id)
    secret = intent.client_secret if intent.status == "requires_action" else None
    return AuthorizationPending(intent.id, secret, poll_s(intent.created, _CUSTOMER_POLL_CAP_S))
