"""The shipping service's routes."""

import asyncio
import time

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict

from events import OrderConfirmed
from events.addresses import NewAddress
from saga_runtime.engine import inputs
from saga_runtime.participant import Participant
from saga_runtime.resolutions import Resolution, Retry
from saga_runtime.values import SagaId
from saga_runtime.web.operating import Resolving, Verb
from saga_runtime.web.texts import RequiredText
from shipping_svc import storage
from shipping_svc.state import CONFIRMED, CalledOff, Packed, Shipment, Status

_ARRIVAL_S = 3  # a client may hear that an order is confirmed before this service does


class ShipmentView(BaseModel):
    order_id: str
    status: Status
    tracking_code: str | None
    label_url: str | None
    awaits_dispatch: bool  # it is paid for, and the warehouse may pack it


class ShipmentResolving(Resolving):
    """What an operator can add to an action on a refused label."""

    model_config = ConfigDict(extra="forbid")

    ship_to: NewAddress | None = None
    tracking_code: RequiredText | None = None

    def as_message(self, verb: Verb) -> Resolution:
        if (self.ship_to and verb != "retry") or (self.tracking_code and verb != "done"):
            raise HTTPException(422, "ship_to goes with retry, and tracking_code with done")
        if self.ship_to:
            return Retry({"ship_to": self.ship_to.as_address().model_dump()})
        return super().as_message(verb)

    def action_name(self, verb: Verb) -> str:
        return "retry with a corrected address" if self.ship_to else verb


def add_routes(service: Participant[Shipment]) -> None:
    token, admin = [service.tokens.any()], [service.tokens.admin()]

    @service.app.get("/shipments", dependencies=token, response_model=list[ShipmentView])
    async def list_shipments(order_id: SagaId) -> object:
        """Empty if no courier was ever asked."""
        return await storage.started(service.database, order_id)

    @service.app.post(
        "/shipments/{order_id:path}/dispatch",
        status_code=202,
        dependencies=admin,
        response_model=ShipmentView,
    )
    async def dispatch(order_id: SagaId) -> object:
        """The warehouse has packed it, so its label is bought. It is safe to repeat."""
        shipment = await _once_paid(service, inputs.Request(order_id, Packed()))
        if shipment.unwinding:
            raise HTTPException(409, f"it will not be shipped: {shipment.unwinding.reason}")
        return await _view(service, order_id)

    @service.app.post(
        "/shipments/{order_id:path}/cancel",
        status_code=202,
        dependencies=admin,
        response_model=ShipmentView,
    )
    async def call_off(order_id: SagaId, operator: RequiredText = "admin") -> object:
        """Refunds and restocks an order that waits at the warehouse. It is safe to repeat."""
        action = inputs.Action("call off", operator, "")
        shipment = await _once_paid(service, inputs.Request(order_id, CalledOff(), action=action))
        if not shipment.unwinding:
            raise HTTPException(409, "too late: it has been dispatched, so refund the order")
        return await _view(service, order_id)


async def _once_paid(service: Participant[Shipment], request: inputs.Request) -> Shipment:
    """Submits it until the order is past waiting, one way or the other."""
    give_up_at = time.monotonic() + _ARRIVAL_S
    while True:
        shipment = await service.writer.submit(request)
        is_released = (
            OrderConfirmed.__name__ in (shipment.facts or ()) and not shipment.awaits_packing
        )
        if shipment.status in CONFIRMED or shipment.unwinding or is_released:
            return shipment
        if time.monotonic() > give_up_at:
            if not shipment.timeout_s:
                raise HTTPException(404, "order_id: this service has not heard of that order")
            raise HTTPException(409, "this service has not heard that the order is paid for")
        await asyncio.sleep(0.1)


async def _view(service: Participant[Shipment], order_id: str) -> object:
    for shipment in await storage.started(service.database, order_id):
        return shipment
    raise HTTPException(409, "the order has no shipment")
