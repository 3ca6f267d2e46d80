"""Calls the adapters as the runtime would, with no Kafka or Postgres."""

from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

from events import Address, Line
from payment_svc.calls import (
    AuthorizationPending,
    Authorized,
    Captured,
    IntentAbandoned,
    PartialRefund,
)
from payment_svc.state import Payment
from payment_svc.stripe_api import StripeApi
from payment_svc.stripe_gateway import StripeGateway
from saga_cli.standin import StandIn
from saga_runtime.decision import CallContext
from saga_runtime.errors import OutageError
from shipping_svc.state import Shipment
from tests.providers.checkout import PRICE
from tests.support.orders import ADDRESS, line

PAYMENT = Payment(order_id="O-1", amount_minor=PRICE, currency="USD", payment_method="pm_card_visa")
FORWARDED = ("Authorization", "Content-Type", "Idempotency-Key", "Stripe-Version")


class Recorder(StandIn):
    def __init__(self):
        super().__init__()
        self.received = []

    async def _answer(self, request, body):
        headers = {name: request.headers[name] for name in FORWARDED if name in request.headers}
        self.received.append((request.method, request.raw_path, headers, body))
        return await super()._answer(request, body)


@asynccontextmanager
async def gateway_on(env):
    assert env["SAGA_STRIPE_API_BASE"].startswith("http://127.0.0.1:")
    async with aclosing(StripeApi(env)) as api:
        yield StripeGateway(api)


async def once(method, state, attempt=0, is_repeat=False):
    key = f"{state.order_id}/{method.__name__}#{attempt}"
    return await method(state, CallContext(key, is_repeat))


async def settle(method, state, between_tries=lambda: None, attempt=0):
    for tries in range(5):
        try:
            return await once(method, state, attempt, is_repeat=tries > 0)
        except OutageError:
            between_tries()
    raise AssertionError("the call never settled")


async def authorized(gateway, payment=PAYMENT, between_tries=lambda: None):
    pending = await settle(gateway.authorize, payment, between_tries, payment.authorize_attempt)
    assert isinstance(pending, AuthorizationPending)
    payment = replace(payment, reference=pending.reference)
    answer = await settle(gateway.authorize, payment, between_tries, payment.authorize_attempt)
    if answer == IntentAbandoned(pending.reference):
        again = replace(payment, reference=None, replaced_intents=payment.replaced_intents + 1)
        return await authorized(gateway, again, between_tries)
    assert answer == Authorized(pending.reference)
    return payment


async def charged(gateway, payment=PAYMENT):
    payment = await authorized(gateway, payment)
    assert await once(gateway.capture, payment) == Captured()
    return payment


async def refund_part(gateway, payment, refund_id, amount_minor, attempt=0):
    order_id = payment.order_id
    refund = PartialRefund(order_id, refund_id, payment.reference, amount_minor, payment.currency)
    key = f"{order_id}/refund/{refund_id}/RefundPart#{attempt}"
    return await gateway.refund_part(refund, CallContext(key, False))


def shipment(*lines, currency="USD", **address):
    items = tuple(Line(**fields) for fields in lines or [line("SKU-77")])
    return Shipment(
        order_id="O-1", ship_to=Address(**ADDRESS | address), items=items, currency=currency
    )
