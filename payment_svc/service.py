"""Wires the payment service together."""

from functools import partial

from payment_svc import api, storage
from payment_svc.gateway import perform
from payment_svc.rules import rules
from payment_svc.sandbox import SandboxGateway
from payment_svc.state import Payment
from saga_runtime.calls import Provider
from saga_runtime.participant import Participant
from saga_runtime.settings import Environment


def build(env: Environment) -> Participant[Payment]:
    gateway = Provider("sandbox", partial(perform, SandboxGateway(env)))
    service = Participant(env, rules, storage.TABLE, provider=gateway)
    api.add_routes(service)
    return service
