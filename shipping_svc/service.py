"""Wires the shipping service together."""

from functools import partial

from events.plan import checkout
from saga_runtime.calls import Provider
from saga_runtime.participant import Participant
from saga_runtime.serving.building import build_service
from saga_runtime.settings import Environment, Settings
from saga_runtime.values import Natural
from shipping_svc import api, storage
from shipping_svc.carrier import perform
from shipping_svc.choosing import open_carrier
from shipping_svc.state import Shipment


class ShippingSettings(Settings):
    daily_capacity: Natural | None = None


def build(env: Environment) -> Participant[Shipment]:
    capacity = ShippingSettings.read(env, "shipping").daily_capacity
    service = build_service(
        env,
        "shipping",
        counters=None if capacity is None else {checkout.name: storage.daily_slots(capacity)},
        providers={checkout.name: _carrier(env)},
        erasable=storage.ADDRESSES,
        resolving=api.ShipmentResolving,
    )
    api.add_routes(service)
    return service


def _carrier(env: Environment) -> Provider[Shipment]:
    carrier = open_carrier(env)
    return Provider(carrier.name, partial(perform, carrier.methods), carrier.close)
