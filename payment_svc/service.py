"""Wires the payment service together."""

from functools import partial
from typing import Any

from events.plan import checkout, refund
from payment_svc import api, storage, webhooks
from payment_svc.choosing import open_gateway
from payment_svc.gateway import perform
from payment_svc.refunds import request_in
from payment_svc.state import Payment
from saga_runtime.calls import Provider
from saga_runtime.decision import Call, CallContext
from saga_runtime.participant import Participant
from saga_runtime.protocol.rows import Progress
from saga_runtime.serving.building import build_service
from saga_runtime.settings import Environment


def build(env: Environment) -> Participant[Payment]:
    gateway = _gateway(env)

    async def pay_back(call: Call, row: Progress, request: CallContext) -> object:
        part = await storage.with_its_charge(service.database, request_in(row))
        return await gateway.perform(call, part, request)

    providers = {checkout.name: gateway, refund.name: Provider(gateway.name, pay_back)}
    service = build_service(env, "payment", providers=providers)
    api.add_routes(service)
    service.webhooks.declare(Payment, webhooks.requires_action)
    return service


def _gateway(env: Environment) -> Provider[Any]:
    gateway = open_gateway(env)
    return Provider(gateway.name, partial(perform, gateway.methods), gateway.close)
