"""The payment service's routes."""

from pydantic import BaseModel, Field

from payment_svc import storage
from payment_svc.state import Payment, Status
from saga_runtime.participant import Participant
from saga_runtime.values import SagaId


class PaymentView(BaseModel):
    order_id: str
    status: Status
    amount_minor: int
    currency: str
    client_secret: str | None = Field(
        None,
        exclude_if=lambda secret: secret is None,
        description="Only while REQUIRES_ACTION: the storefront gives it to Stripe.js",
    )


def add_routes(service: Participant[Payment]) -> None:
    token = [service.tokens.any()]

    @service.app.get("/payments", dependencies=token, response_model=list[PaymentView])
    async def list_payments(order_id: SagaId) -> object:
        """Empty if the order never reached the gateway."""
        return await storage.started(service.database, order_id)
