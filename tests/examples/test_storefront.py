"""A shop's first week, through its own pages."""

import asyncio
import base64
from contextlib import asynccontextmanager

import aiohttp
import uvicorn
from fastapi import Request

from examples.storefront import User, create_app
from saga_cli.standin import StandIn, saved_card
from saga_lab.stack import free_port
from tests.support.system import deployed, until

SECRET = "whsec_" + base64.b64encode(b"a secret of thirty-two bytes ...").decode()
EXPORT = """Stock on Monday

Title;SKU;Location;On hand (current)
Café mug;'70011;Shop;6
Café mug;'70011;Depot;4
Sofa;SOFA;Depot;2
"""
SINGAPORE = {"name": "A", "line1": "1 Road", "postal_code": "018956", "country": "SG"}
DUBAI = {"name": "B", "line1": "2 Road", "city": "Dubai", "postal_code": None, "country": "AE"}


async def sign_in(request: Request):
    name = request.headers["user"]
    return User(name, f"cus_{name}", is_staff=name == "staff")


class Browser:
    def __init__(self, session):
        self.session, self.told = session, set()

    async def ask(self, user, method, path, body=None, status=200):
        async with self.session.request(method, path, json=body, headers={"user": user}) as reply:
            assert reply.status == status, await reply.text()
            return await reply.json()

    async def buy(self, user, cart_id, quantities, status=200, **fields):
        cart = {"id": cart_id, "quantities": quantities, "card": "pm_card_visa"} | fields
        return await self.ask(user, "POST", "/orders", cart, status)

    async def tell(self, customer, message):
        self.told.add((customer, message))

    async def hears(self, user, message):
        async def has_heard():
            return (user, message) in self.told

        await until(has_heard)


@asynccontextmanager
async def open_shop(system, port):
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:
        browser = Browser(session)

        app = create_app(system.client, sign_in, browser.tell, SECRET)
        server = uvicorn.Server(uvicorn.Config(app, port=port, log_level="warning"))
        serving = asyncio.create_task(server.serve())
        try:
            await system.run_all()
            yield browser
        finally:
            server.should_exit = True
            await serving


async def test_its_first_week(infra, tmp_path):
    port, export = free_port(), tmp_path / "export.csv"
    export.write_text(EXPORT, "cp1252")
    own = {"SAGA_SHIPPING_PROVIDER": "examples.storefront.van:Van", "SAGA_WEBHOOK_SECRET": SECRET}
    own["SAGA_WEBHOOK_URL"] = f"http://127.0.0.1:{port}/webhooks"
    async with (
        StandIn() as providers,
        deployed(infra, tmp_path, providers.env | own) as system,
        open_shop(system, port) as shop,
    ):
        assert (await system.saga("stock", "import", export)).code == 0
        await shop.ask("ann", "POST", "/webhooks", {"type": "saga.completed"}, 401)
        await a_gift_is_bought_and_partly_returned(shop, providers)
        await a_saved_card_is_declined_and_then_renews(shop)
        await one_sofa_is_packed_and_one_called_off(shop)

        history = await shop.ask("ann", "GET", "/orders")
        assert [order["order_id"] for order in history["orders"]] == ["ann:gift"]
        await shop.ask("bob", "GET", "/orders/ann:gift", status=404)
        assert (await system.saga("stock", "import", export)).code == 0  # which undoes no sale
        levels = [(await system.client.stock(sku))["on_hand"] for sku in ("70011", "SOFA")]
        assert levels == [10 - 2 + 1, 2 - 1]
        kept = {order_id: each.kept for order_id, each in providers.ledger.items() if each.kept}
        assert kept == {"ann:gift": 4250 - 1800, "bob:renewal": 900, "cy:first": 64_000}
        audit = await system.saga("audit", "--provider")
        assert audit.code == 0, audit.out


async def a_gift_is_bought_and_partly_returned(shop, providers):
    gift = {"coupon": "WELCOME", "gift_note": "<b>Hi</b>", "email": "a@उदाहरण.भारत"}
    gift |= {"ship_to": SINGAPORE, "card": "pm_card_threeDSecure2Required"}
    await shop.buy("ann", "gift", {"70011": 2, "E-BOOK": 1, "WRAPPING": 1}, **gift)
    await shop.hears("ann", "order ann:gift: payment.requires_action")
    page = await shop.ask("ann", "GET", "/orders/ann:gift")
    providers.stripe.authenticate(page["client_secret"])
    await shop.hears("ann", "order ann:gift: saga.completed")

    path = "/staff/orders/ann:gift/refunds"
    mug = {"refund_id": "1", "amount_minor": 1800, "restock": [{"sku": "70011", "quantity": 1}]}
    await shop.ask("ann", "POST", path, mug, 403)
    await asyncio.gather(*(shop.ask("staff", "POST", path, mug) for _ in range(2)))
    await shop.ask("staff", "POST", path, {"refund_id": "2", "amount_minor": 2451}, 409)
    await shop.hears("ann", "refund ann:gift/refund/1: saga.completed")
    page = await shop.ask("ann", "GET", "/orders/ann:gift")
    assert (page["amount_minor"], page["refunded_minor"]) == (4250, 1800)
    assert (page["metadata"], page["tracking_code"][:4]) == ({"gift_note": "<b>Hi</b>"}, "VAN-")


async def a_saved_card_is_declined_and_then_renews(shop):
    declined, good = saved_card("cus_bob", like="pm_card_declined"), saved_card("cus_bob")
    await shop.buy("bob", "first", {"E-BOOK": 1}, card=declined, is_card_saved=True)
    await shop.hears("bob", "order bob:first: saga.failed")
    refused = await shop.buy("bob", "first", {"E-BOOK": 1}, 409, card=good, is_card_saved=True)
    assert "new id" in refused["detail"]
    await shop.buy("bob", "renewal", {"E-BOOK": 1}, card=good, is_card_saved=True, is_renewal=True)
    await shop.hears("bob", "order bob:renewal: saga.completed")


async def one_sofa_is_packed_and_one_called_off(shop):
    for cart_id in ("first", "second"):
        await shop.buy("cy", cart_id, {"SOFA": 1}, ship_to=DUBAI)

    async def is_paid():
        orders = (await shop.ask("cy", "GET", "/orders"))["orders"]
        return {(each["status"], each["saga"]) for each in orders} == {("CONFIRMED", "RUNNING")}

    await until(is_paid)
    label = await shop.ask("staff", "POST", "/staff/orders/cy:first/packed")
    assert label["label_url"].endswith(label["tracking_code"])
    await shop.ask("staff", "POST", "/staff/orders/cy:second/call-off")
    await shop.hears("cy", "order cy:second: saga.abandoned")
