"""A small shop with no orders table: the checkout keeps its orders. `create_app` is an ASGI app."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from standardwebhooks import Webhook, WebhookVerificationError

from checkout.client import CheckoutClient
from examples.storefront.catalogue import Cart, priced
from saga_ops.client import Json, Problem, escape


@dataclass(frozen=True)
class User:
    id: str
    stripe_customer: str | None = None
    is_staff: bool = False


SignIn = Callable[[Request], Awaitable[User]]  # your own, which raises a 401 for a stranger
Tell = Callable[[str, str], Awaitable[None]]  # sends a customer a message, as by email


def create_app(checkout: CheckoutClient, sign_in: SignIn, tell: Tell, secret: str) -> FastAPI:
    app = FastAPI()
    app.include_router(_for_customers(checkout, sign_in))
    app.include_router(_for_staff(checkout, sign_in), prefix="/staff")

    @app.post("/webhooks", status_code=204)
    async def hear(request: Request) -> None:
        try:
            event = Webhook(secret).verify(await request.body(), dict(request.headers))
        except WebhookVerificationError:
            raise HTTPException(401) from None
        data = event["data"]
        if customer := (await checkout.order(data["order_id"]))["customer_id"]:
            await tell(customer, f"{data['plan']} {data['saga_id']}: {event['type']}")

    @app.exception_handler(Problem)
    async def refused(_: Request, problem: Problem) -> JSONResponse:
        return JSONResponse({"detail": problem.detail}, problem.status)

    return app


def _for_customers(checkout: CheckoutClient, sign_in: SignIn) -> APIRouter:
    router = APIRouter()

    @router.post("/orders")
    async def buy(cart: Cart, user: Annotated[User, Depends(sign_in)]) -> Json:
        """The cart's id is the idempotency key, so a double click buys once."""
        order = priced(cart) | {"order_id": f"{user.id}:{cart.id}", "customer_id": user.id}
        if cart.is_card_saved:
            order |= {"payment_customer": user.stripe_customer, "off_session": cart.is_renewal}
        return await checkout.place(order)

    @router.get("/orders")
    async def history(user: Annotated[User, Depends(sign_in)]) -> Any:
        return await checkout.call("order", "GET", f"/orders?customer_id={escape(user.id)}")

    @router.get("/orders/{order_id}")
    async def page(order_id: str, user: Annotated[User, Depends(sign_in)]) -> Json:
        order = await checkout.order(order_id)
        if order["customer_id"] != user.id:
            raise HTTPException(404)
        payments = await checkout.payments(order_id) if order["status"] == "PENDING" else []
        return order | {"client_secret": payments[0].get("client_secret") if payments else None}

    return router


def _for_staff(checkout: CheckoutClient, sign_in: SignIn) -> APIRouter:
    async def only_staff(user: Annotated[User, Depends(sign_in)]) -> None:
        if not user.is_staff:
            raise HTTPException(403)

    router = APIRouter(dependencies=[Depends(only_staff)])

    @router.post("/orders/{order_id}/packed")
    async def packed(order_id: str) -> Json:
        """Answers with the label to print."""
        await checkout.dispatch(order_id)
        await checkout.order(order_id, wait_s=10)
        return (await checkout.shipments(order_id))[0]

    @router.post("/orders/{order_id}/call-off")
    async def call_off(order_id: str) -> Json:
        return await checkout.call_off(order_id)

    @router.post("/orders/{order_id}/refunds")
    async def refund(order_id: str, asked: Annotated[Json, Body()]) -> Json:
        return await checkout.refund(order_id, asked, wait_s=10)

    return router
