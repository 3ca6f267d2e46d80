"""The shipping service's routes."""

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict

from events.addresses import NewAddress
from saga_runtime.participant import Participant
from saga_runtime.resolutions import Resolution
from saga_runtime.values import SagaId
from saga_runtime.web.operating import Resolving, Verb
from saga_runtime.web.texts import RequiredText
from shipping_svc import storage
from shipping_svc.state import Shipment, Status


class ShipmentView(BaseModel):
    order_id: str
    status: Status
    tracking_code: str | None


class ShipmentResolving(Resolving):
    """What an operator can add to an action on a refused label."""

    model_config = ConfigDict(extra="forbid")

    ship_to: NewAddress | None = None
    tracking_code: RequiredText | None = None

    def as_message(self, verb: Verb) -> Resolution:
        if (self.ship_to and verb != "retry") or (self.tracking_code and verb != "done"):
            raise HTTPException(422, "ship_to goes with retry, and tracking_code with done")
        return super().as_message(verb)

    def action_name(self, verb: Verb) -> str:
        return "retry with a corrected address" if self.ship_to else verb


def add_routes(service: Participant[Shipment]) -> None:
    token = [service.tokens.any()]

    @service.app.get("/shipments", dependencies=token, response_model=list[ShipmentView])
    async def list_shipments(order_id: SagaId) -> object:
        """Empty if no courier was ever asked."""
        return await storage.started(service.database, order_id)
