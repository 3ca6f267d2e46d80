"""Opens the carrier that the settings name."""

from saga_runtime.providers.adapters import Adapter, own_adapter
from saga_runtime.providers.settings import is_chosen
from saga_runtime.settings import Environment
from shipping_svc.carrier import Carrier
from shipping_svc.sandbox import SandboxCarrier


def open_carrier(env: Environment) -> Adapter[Carrier]:
    if own := own_adapter(env, "shipping", Carrier):
        return own
    if not is_chosen(env, "shipping", "easypost"):
        return Adapter("sandbox", SandboxCarrier(env))
    # Imported late, as the SDK is an extra.
    from shipping_svc.easypost_carrier import EasyPostCarrier

    return Adapter("easypost", EasyPostCarrier(env))
