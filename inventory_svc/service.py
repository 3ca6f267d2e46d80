"""Wires the inventory service together."""

from events.plan import checkout, refund
from inventory_svc import api, storage
from inventory_svc.state import Hold
from saga_runtime.participant import Participant
from saga_runtime.serving.building import build_service
from saga_runtime.settings import Environment


def build(env: Environment) -> Participant[Hold]:
    counters = {checkout.name: storage.STOCK, refund.name: storage.STOCK}
    service = build_service(env, "inventory", counters=counters)
    api.add_routes(service)
    return service
