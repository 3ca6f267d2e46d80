"""Opens the gateway that the settings name."""

from payment_svc.gateway import Gateway
from payment_svc.sandbox import SandboxGateway
from saga_runtime.providers.adapters import Adapter, own_adapter
from saga_runtime.providers.settings import is_chosen
from saga_runtime.settings import Environment


def open_gateway(env: Environment) -> Adapter[Gateway]:
    if own := own_adapter(env, "payment", Gateway):
        return own
    if not is_chosen(env, "payment", "stripe"):
        return Adapter("sandbox", SandboxGateway(env))
    # Imported late, as the SDK is an extra.
    from payment_svc.stripe_api import StripeApi
    from payment_svc.stripe_gateway import StripeGateway

    stripe = StripeApi(env)
    return Adapter("stripe", StripeGateway(stripe), stripe.aclose)
