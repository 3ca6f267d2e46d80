"""Wires the inventory service together."""

from inventory_svc import api, storage
from inventory_svc.rules import rules
from inventory_svc.state import Hold
from saga_runtime.participant import Participant
from saga_runtime.settings import Environment


def build(env: Environment) -> Participant[Hold]:
    service = Participant(env, rules, storage.TABLE, start="beginning", counters=storage.STOCK)
    api.add_routes(service)
    return service
