"""The default gateway. It moves no money, and fails on cue."""

import asyncio

from payment_svc.calls import (
    Authorized,
    Captured,
    CaptureRefused,
    Declined,
    PartialRefund,
    Undone,
    UndoRefused,
)
from payment_svc.state import Payment
from saga_runtime.decision import CallContext
from saga_runtime.providers.sandbox import Sandbox
from saga_runtime.settings import Environment

_FRAUD_LIMIT_MINOR = 100_000
_SLOW_CAPTURE_S = 2
_REFUNDS_UP_TO = "_refunds_up_to_"  # in the reference, as the sandbox remembers nothing


class SandboxGateway(Sandbox):
    def __init__(self, env: Environment) -> None:
        super().__init__(env, "using the sandbox payment gateway: no money moves")

    async def authorize(self, payment: Payment, request: CallContext) -> Authorized | Declined:
        await self._travel()
        if payment.amount_minor > _FRAUD_LIMIT_MINOR:
            return Declined(f"over the fraud limit of {_FRAUD_LIMIT_MINOR:,} minor units")
        if payment.payment_method == "pm_card_declined":
            return Declined("the card was declined")
        limit = 0 if payment.payment_method == "pm_refund_fails" else payment.amount_minor
        return Authorized(f"sandbox_{self._id_for(request)}{_REFUNDS_UP_TO}{limit}")

    async def capture(self, payment: Payment, request: CallContext) -> Captured | CaptureRefused:
        await self._travel()
        if payment.payment_method == "pm_capture_fails":
            return CaptureRefused("the issuer refused the capture")
        self._enter_in_ledger(request, payment.order_id)
        if payment.payment_method == "pm_capture_slow":
            await asyncio.sleep(_SLOW_CAPTURE_S)
        return Captured()

    async def void(self, payment: Payment, request: CallContext) -> Undone:
        await self._travel()
        return Undone()

    async def refund(
        self, refund: Payment | PartialRefund, request: CallContext
    ) -> Undone | UndoRefused:
        await self._travel()
        limit = (refund.reference or "").partition(_REFUNDS_UP_TO)[2]
        if limit and refund.amount_minor > int(limit):
            return UndoRefused("the issuer refused the refund")
        return Undone()

    refund_part = refund
