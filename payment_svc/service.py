"""Wires the payment service together."""

from functools import partial

from payment_svc import api
from payment_svc.gateway import perform
from payment_svc.sandbox import SandboxGateway
from payment_svc.state import Payment
from saga_runtime.calls import Provider
from saga_runtime.participant import Participant
from saga_runtime.providers.settings import is_chosen
from saga_runtime.serving.building import build_service
from saga_runtime.settings import Environment


def build(env: Environment) -> Participant[Payment]:
    service = build_service(env, "payment", provider=_gateway(env))
    api.add_routes(service)
    return service


def _gateway(env: Environment) -> Provider[Payment]:
    if not is_chosen(env, "payment", "stripe"):
        return Provider("sandbox", partial(perform, SandboxGateway(env)))
    # Imported late, as the SDK is an extra.
    from payment_svc.stripe_api import StripeApi
    from payment_svc.stripe_gateway import StripeGateway

    stripe = StripeApi(env)
    return Provider("stripe", partial(perform, StripeGateway(stripe)), stripe.aclose)
