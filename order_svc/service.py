"""Wires the order service together."""

from events.plan import checkout, refund
from order_svc import api, storage
from order_svc.refunds import Refunds
from order_svc.rules import Orders
from order_svc.schemas import Terms
from order_svc.state import Order
from order_svc.views import refund_fields, refund_view, view
from saga_runtime.app import load_app
from saga_runtime.kafka.upgrades import Upgrades
from saga_runtime.participant import Participant
from saga_runtime.serving.building import build_service
from saga_runtime.serving.desk import Desk
from saga_runtime.settings import Environment


def build(env: Environment) -> Participant[Order]:
    counters = {refund.name: storage.CLAIMS}
    service = build_service(env, "order", counters=counters, erasable=storage.PERSONAL)
    members = load_app(env).members("order")
    [orders] = (member for member in members if isinstance(member, Orders))
    [refunds] = (member for member in members if isinstance(member, Refunds))
    api.add_routes(
        service,
        Desk(env, service, orders, view, ("amount_minor", "currency")),
        Desk(env, service, refunds, refund_view, ("amount_minor",)),
        Terms.read(env),
        Upgrades(service.kafka, checkout.services),
    )
    service.webhooks.add_fields(orders.plan, lambda order: {"order_id": order.order_id})
    service.webhooks.add_fields(refunds.plan, refund_fields)
    return service
