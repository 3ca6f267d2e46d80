"""The shipping service's routes."""

from pydantic import BaseModel

from saga_runtime.participant import Participant
from saga_runtime.values import SagaId
from saga_runtime.web.erasing import erasure_routes
from shipping_svc import storage
from shipping_svc.state import UNDONE, Shipment, Status


class ShipmentView(BaseModel):
    order_id: str
    status: Status
    tracking_code: str | None


def add_routes(service: Participant[Shipment]) -> None:
    token = [service.tokens.any()]
    closed = ", ".join(f"'{status}'" for status in sorted({*UNDONE, Status.DISPATCHED}))
    service.add_admin_routes(
        erasure_routes(service.database, storage.TABLE, f"status IN ({closed})")
    )

    @service.app.get("/shipments", dependencies=token, response_model=list[ShipmentView])
    async def list_shipments(order_id: SagaId) -> object:
        """Empty if no courier was ever asked."""
        return await storage.started(service.database, order_id)
