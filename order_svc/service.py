"""Wires the order service together."""

from order_svc import api
from order_svc.rules import Orders
from order_svc.schemas import Terms, view
from order_svc.state import Order
from saga_runtime.app import load_app
from saga_runtime.participant import Participant
from saga_runtime.serving.building import build_service
from saga_runtime.serving.desk import Desk
from saga_runtime.serving.erasing import Erasable
from saga_runtime.settings import Environment


def build(env: Environment) -> Participant[Order]:
    service = build_service(env, "order", erasable=Erasable("ship_to"))
    [orders] = (member for member in load_app(env).members("order") if isinstance(member, Orders))
    desk = Desk(env, service, orders, view, ("amount_minor", "currency"))
    api.add_routes(service, desk, Terms.read(env))
    return service
