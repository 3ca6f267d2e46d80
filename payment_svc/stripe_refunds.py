"""Refunds a PaymentIntent, in full or in part. Its refunds are always read first."""

from collections.abc import Callable
from functools import partial

from stripe import Refund
from stripe.params import RefundCreateParams

from payment_svc.calls import PartialRefund, Stalled, Undone, UndoPending, UndoRefused
from payment_svc.gateway import Undoing
from payment_svc.state import Payment
from payment_svc.stripe_amounts import stripe_amount
from payment_svc.stripe_api import RefusedError, StripeApi, StripeLane, every, is_replay, poll_s
from payment_svc.stripe_keys import MAX_KEYS, KeysUsedUpError, post_with_keys
from saga_runtime.decision import CallContext
from saga_runtime.providers.settings import codes

UNDO_POLL_CAP_S = 60 * 60


class Refunds:
    def __init__(self, api: StripeApi, lane: StripeLane) -> None:
        self._refunds, self._lane = api.v1.refunds, lane

    async def refund(self, payment: Payment, request: CallContext) -> Undoing:
        """Stripe refuses a second refund in full, so it may be sent under further keys."""
        assert payment.reference
        attempt = _attempt_of(request)
        params: RefundCreateParams = {
            "payment_intent": payment.reference,
            "metadata": {"order_id": payment.order_id, "attempt": attempt},
        }
        owed = stripe_amount(payment.amount_minor, payment.currency)
        so_far = partial(_outcome, owed=owed, attempt=attempt)
        return await self._pay(params, (payment.reference, attempt), MAX_KEYS, so_far)

    async def refund_part(self, refund: PartialRefund, request: CallContext) -> Undoing:
        """Stripe would pay a part twice, so it has one key, and is found again by its metadata."""
        if not refund.reference.startswith("pi_"):
            return UndoRefused("the order was paid through another gateway than Stripe")
        if (amount := stripe_amount(refund.amount_minor, refund.currency)) is None:
            return UndoRefused(f"Stripe cannot refund this fraction of a {refund.currency}")
        attempt, refund_id = _attempt_of(request), refund.refund_id
        params: RefundCreateParams = {
            "payment_intent": refund.reference,
            "amount": amount,
            "metadata": {"order_id": refund.order_id, "refund_id": refund_id, "attempt": attempt},
        }

        def so_far(refunds: list[Refund]) -> Undoing | None:
            own = [made for made in refunds if refund_id_of(made) == refund_id]
            return _outcome(own, amount, attempt)

        return await self._pay(params, (refund.reference, refund_id, attempt), 1, so_far)

    async def _pay(
        self,
        params: RefundCreateParams,
        identity: tuple[str, ...],
        keys: int,
        so_far: Callable[[list[Refund]], Undoing | None],
    ) -> Undoing:
        post = partial(self._refunds.create_async, params)
        async with self._lane.turn():
            # An earlier try, or a person, may have refunded it.
            if known := so_far(await self._read(params["payment_intent"])):
                return known
            try:
                made = await post_with_keys(self._lane, post, identity, keys)
            except RefusedError as refusal:
                known = so_far(await self._read(params["payment_intent"]))
                return known or UndoRefused(str(refusal))
            except KeysUsedUpError as failure:
                return Stalled(str(failure))
        return Undone() if made.status == "succeeded" and not is_replay(made) else UndoPending(1)

    async def _read(self, intent_id: str) -> list[Refund]:
        refunds = every(self._lane.send, self._refunds.list_async, payment_intent=intent_id)
        return [refund async for refund in refunds]


def refund_id_of(refund: Refund) -> str | None:
    return getattr(refund.metadata, "refund_id", None)


def _attempt_of(request: CallContext) -> str:
    return request.key.rpartition("/")[2]


def _outcome(refunds: list[Refund], owed: int | None, attempt: str) -> Undoing | None:
    """What these refunds have come to, or None if this attempt has yet to be made."""
    paid = sum(refund.amount for refund in refunds if refund.status == "succeeded")
    if owed is not None and paid >= owed:
        return Undone()
    for refund in refunds:
        if refund.status in ("pending", "requires_action"):
            return UndoPending(poll_s(refund.created, UNDO_POLL_CAP_S))
    for refund in refunds:
        if getattr(refund.metadata, "attempt", None) == attempt:
            return UndoRefused(codes(refund.status, getattr(refund, "failure_reason", None)))
    return None
