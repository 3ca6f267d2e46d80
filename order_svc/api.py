"""The order service's routes."""

from typing import Annotated

from fastapi import Query, Request, Response

from order_svc.schemas import NewOrder, OrderPage, OrderView, Terms
from order_svc.state import Order, Status
from saga_runtime.participant import Participant
from saga_runtime.serving.desk import PREFER, Desk
from saga_runtime.values import SagaId
from saga_runtime.web.auth import Guard
from saga_runtime.web.bodies import documented, read_body
from saga_runtime.web.express import with_express_route


def add_routes(service: Participant[Order], desk: Desk[Order, OrderView], terms: Terms) -> None:
    app, token = service.app, [service.tokens.any()]

    @app.post(
        "/orders",
        status_code=202,
        response_model=OrderView,
        dependencies=token,
        openapi_extra=documented(NewOrder) | PREFER,
    )
    async def place(request: Request) -> Response:
        """Answers once the order is durable. `order_id` is the idempotency key."""
        body = await read_body(request, NewOrder)
        return await desk.start(body.order_id, body.to_request(terms), request)

    service.server.app = with_express_route(app, "/orders", Guard(service.tokens, False), place)

    @app.get("/orders", dependencies=token)
    async def list_orders(
        status: Status | None = None,
        after: SagaId | None = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    ) -> OrderPage:
        """Newest first."""
        orders, following = await desk.page(status, after, limit)
        return OrderPage(orders=orders, next=following)

    @app.get("/orders/{order_id:path}", dependencies=token, openapi_extra=PREFER)
    async def get_order(order_id: SagaId, request: Request) -> OrderView:
        return await desk.show(order_id, request)

    @app.post("/orders/{order_id:path}/cancel", dependencies=token, openapi_extra=PREFER)
    async def cancel(order_id: SagaId, request: Request) -> OrderView:
        """409 once the order is confirmed. Cancelling twice is harmless."""
        return await desk.cancel(order_id, request)
