"""Wires the payment service together."""

from functools import partial

from payment_svc import api, storage
from payment_svc.gateway import perform
from payment_svc.rules import rules
from payment_svc.sandbox import SandboxGateway
from payment_svc.state import Payment
from saga_runtime.participant import Participant
from saga_runtime.settings import Environment


def build(env: Environment) -> Participant[Payment]:
    service = Participant(env, rules, storage.TABLE, perform=partial(perform, SandboxGateway(env)))
    api.add_routes(service)
    return service
