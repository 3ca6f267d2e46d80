"""Refunds a PaymentIntent in full, which Stripe allows only once."""

from functools import partial

from stripe.params import RefundCreateParams, RefundListParams

from payment_svc.calls import Stalled, Undone, UndoPending, UndoRefused
from payment_svc.gateway import Undoing
from payment_svc.state import Payment
from payment_svc.stripe_amounts import stripe_amount
from payment_svc.stripe_api import RefusedError, StripeApi, StripeLane, is_replay, poll_s
from payment_svc.stripe_keys import KeysUsedUpError, post_with_keys
from saga_runtime.decision import CallContext
from saga_runtime.providers.settings import codes

UNDO_POLL_CAP_S = 60 * 60


class Refunds:
    def __init__(self, api: StripeApi, lane: StripeLane) -> None:
        self._refunds, self._lane = api.v1.refunds, lane

    async def refund(self, payment: Payment, request: CallContext) -> Undoing:
        assert payment.reference
        attempt = request.key.rpartition("/")[2]
        params: RefundCreateParams = {
            "payment_intent": payment.reference,
            "metadata": {"order_id": payment.order_id, "attempt": attempt},
        }
        post = partial(self._refunds.create_async, params)
        async with self._lane.turn():
            # Always read first: an earlier try, or a person, may have refunded it.
            if known := await self._so_far(payment, attempt):
                return known
            try:
                made = await post_with_keys(self._lane, post, (payment.reference, attempt))
            except RefusedError as refusal:
                return await self._so_far(payment, attempt) or UndoRefused(str(refusal))
            except KeysUsedUpError as failure:
                return Stalled(str(failure))
        return Undone() if made.status == "succeeded" and not is_replay(made) else UndoPending(1)

    async def _so_far(self, payment: Payment, attempt: str) -> Undoing | None:
        assert payment.reference
        query: RefundListParams = {"payment_intent": payment.reference, "limit": 100}
        refunds = (await self._lane.send(partial(self._refunds.list_async, query))).data
        paid = sum(refund.amount for refund in refunds if refund.status == "succeeded")
        if paid == stripe_amount(payment.amount_minor, payment.currency):
            return Undone()
        for refund in refunds:
            if refund.status in ("pending", "requires_action"):
                return UndoPending(poll_s(refund.created, UNDO_POLL_CAP_S))
        for refund in refunds:
            if getattr(refund.metadata, "attempt", None) == attempt:
                return UndoRefused(codes(refund.status, getattr(refund, "failure_reason", None)))
        return None
