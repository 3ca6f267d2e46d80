"""The order service's routes."""

import re
from typing import Annotated

from fastapi import HTTPException, Query, Request, Response
from pydantic_core import to_json

from order_svc import storage
from order_svc.admission import RECOUNT_S, Admission
from order_svc.endings import Endings
from order_svc.schemas import NewOrder, OrderPage, OrderView, Terms, view
from order_svc.state import Cancel, Order, Status
from saga_runtime.engine import inputs
from saga_runtime.kafka.decoding import valid_traceparent
from saga_runtime.participant import Participant
from saga_runtime.values import SagaId
from saga_runtime.web.auth import Guard
from saga_runtime.web.bodies import documented, read_body
from saga_runtime.web.express import with_express_route

MAX_WAIT_S = 60
_WAIT = re.compile(r'(?:^|,)\s*wait\s*=\s*"?(\d{1,9}(?:\.\d+)?)', re.IGNORECASE)
_PREFER = {
    "parameters": [
        {
            "name": "Prefer",
            "in": "header",
            "schema": {"type": "string", "examples": ["wait=10"]},
            "description": f"`wait=N` answers when the saga ends, or after N (≤ {MAX_WAIT_S}) s",
        }
    ]
}


def add_routes(
    service: Participant[Order], endings: Endings, admission: Admission, terms: Terms
) -> None:
    app, token = service.app, [service.tokens.any()]

    @app.post(
        "/orders",
        status_code=202,
        response_model=OrderView,
        dependencies=token,
        openapi_extra=documented(NewOrder) | _PREFER,
    )
    async def place(request: Request) -> Response:
        """Answers once the order is durable. `order_id` is the idempotency key."""
        body = await read_body(request, NewOrder)
        placing = body.to_request(terms, admission.has_room)
        traceparent = valid_traceparent(request.headers.get("traceparent"))

        async def store() -> OrderView:
            item = inputs.Request(body.order_id, placing, placing.size_bytes, traceparent)
            order = await service.writer.submit(item)
            if not order.status:
                detail = "too many orders are waiting; send this one again later"
                raise HTTPException(503, detail, {"Retry-After": str(RECOUNT_S)})
            if order.fingerprint != placing.fingerprint:
                raise HTTPException(409, "order_id: a different order already has this id")
            return view(order)

        order = await endings.after(store(), body.order_id, _wait_s(request))
        return Response(to_json(order), 202, media_type="application/json")

    service.server.app = with_express_route(app, "/orders", Guard(service.tokens, False), place)

    @app.get("/orders", dependencies=token)
    async def list_orders(
        status: Status | None = None,
        after: SagaId | None = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    ) -> OrderPage:
        """Newest first."""
        if after and not await storage.find(service.database, [after]):
            raise HTTPException(422, "after: no such order")
        statuses = [status] if status else list(Status)
        found = await storage.newest(service.database, statuses, after or "", limit + 1)
        page = found[:limit]
        return OrderPage(orders=page, next=page[-1]["order_id"] if found[limit:] else None)

    @app.get("/orders/{order_id:path}", dependencies=token, openapi_extra=_PREFER)
    async def get_order(order_id: SagaId, request: Request) -> OrderView:
        async def read() -> OrderView:
            for order in await storage.find(service.database, [order_id]):
                return order
            raise _no_such_order()

        return await endings.after(read(), order_id, _wait_s(request))

    @app.post("/orders/{order_id:path}/cancel", dependencies=token, openapi_extra=_PREFER)
    async def cancel(order_id: SagaId, request: Request) -> OrderView:
        """409 once the order is confirmed. Cancelling twice is harmless."""

        async def store() -> OrderView:
            order = await service.writer.submit(inputs.Request(order_id, Cancel()))
            if not order.status:
                raise _no_such_order()
            if order.status is Status.CONFIRMED:
                raise HTTPException(409, "too late: the order is already confirmed")
            return view(order)

        return await endings.after(store(), order_id, _wait_s(request))


def _wait_s(request: Request) -> float:
    """RFC 7240 asks that a preference which is not understood be ignored."""
    asked = _WAIT.search(",".join(request.headers.getlist("prefer")))
    return min(float(asked[1]), MAX_WAIT_S) if asked else 0


def _no_such_order() -> HTTPException:
    return HTTPException(404, "order_id: no such order")
