"""The order service's routes."""

from typing import Annotated

from fastapi import HTTPException, Query, Request, Response

from order_svc import storage
from order_svc.schemas import NewOrder, NewRefund, Terms
from order_svc.state import Order, Refund, Saga, Status
from order_svc.views import OrderDetails, OrderPage, OrderView, RefundView, with_details
from saga_runtime.kafka.upgrades import Upgrades
from saga_runtime.participant import Participant
from saga_runtime.serving.desk import PREFER, Desk
from saga_runtime.values import ClientId
from saga_runtime.web.auth import Guard
from saga_runtime.web.bodies import documented, read_body
from saga_runtime.web.express import with_express_route
from saga_runtime.web.texts import RequiredText


def add_routes(
    service: Participant[Order],
    desk: Desk[Order, OrderView],
    refunds: Desk[Refund, RefundView],
    terms: Terms,
    upgrades: Upgrades,
) -> None:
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
        if services := body.services_to_upgrade:
            await upgrades.require(services, "an order of this kind")
        return await desk.start(body.order_id, body.to_request(terms), request)

    service.server.app = with_express_route(app, "/orders", Guard(service.tokens, False), place)

    @app.get("/orders", dependencies=token)
    async def list_orders(
        status: Status | None = None,
        customer_id: RequiredText | None = None,
        after: ClientId | None = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    ) -> OrderPage:
        """Newest first."""
        whose = {"customer_id": customer_id} if customer_id else {}
        orders, following = await desk.page(status, after, limit, **whose)
        return OrderPage(orders=orders, next=following)

    @app.get("/orders/{order_id:path}", dependencies=token, openapi_extra=PREFER)
    async def get_order(order_id: ClientId, request: Request) -> OrderDetails:
        order = await desk.show(order_id, request)
        return with_details(order, await storage.details(service.database, order_id))

    @app.post("/orders/{order_id:path}/cancel", dependencies=token, openapi_extra=PREFER)
    async def cancel(order_id: ClientId, request: Request) -> OrderView:
        """409 once the order is confirmed. Cancelling twice is harmless."""
        return await desk.cancel(order_id, request)

    @app.post(
        "/orders/{order_id:path}/refunds",
        status_code=202,
        response_model=RefundView,
        dependencies=[service.tokens.admin()],
        openapi_extra=documented(NewRefund) | PREFER,
    )
    async def refund(order_id: ClientId, request: Request) -> Response:
        """`refund_id` is the idempotency key. 409 for more than is left of what was bought."""
        body = await read_body(request, NewRefund)
        if not (order := (await desk.find([order_id])).get(order_id)):
            raise HTTPException(404, "order_id: no such order")
        if order["saga"] is not Saga.COMPLETED:
            raise HTTPException(409, f"only a COMPLETED order is refunded: it is {order['saga']}")
        await upgrades.require({"order", "payment", "inventory"}, "a refund")
        left_minor = await storage.left_minor(service.database, order_id)
        asked = body.to_request(order_id, order["currency"], left_minor)
        return await refunds.start(asked.opening.saga_id, asked, request)
