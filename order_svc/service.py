"""Wires the order service together."""

from order_svc import api, storage
from order_svc.endings import Endings
from order_svc.rules import rules
from order_svc.schemas import Timeout
from order_svc.state import Order
from saga_runtime.participant import Participant
from saga_runtime.settings import Environment, Settings


class OrderSettings(Settings):
    timeout_s: Timeout = 600


def build(env: Environment) -> Participant[Order]:
    service = Participant(env, rules, storage.TABLE)
    endings = Endings(service.database)
    service.writer.on_commit.append(endings.on_commit)
    service.sources.append(endings)
    service.pulses.append(endings.pulse)
    api.add_routes(service, endings, OrderSettings.read(env).timeout_s)
    return service
