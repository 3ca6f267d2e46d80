"""The clients: they place a seeded mix of orders, and keep their own record of what was said."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from checkout.chaos.staff import Staff
from checkout.client import CheckoutClient
from checkout.testing import EXAMPLE_ADDRESS
from saga_cli.standin import saved_card, single_use_card
from saga_lab.chaos.clients import Balancer
from saga_ops.client import Json, Problem

PLENTY = [f"plenty-{number}" for number in range(200)]
SCARCE = "scarce"
_PRICE_MINOR = 1500
# (weight, what makes the order so)
_MIX: Sequence[tuple[int, Json]] = (
    (78, {}),
    (6, {"payment_method": "pm_card_declined"}),
    (4, {"payment_method": "pm_capture_fails"}),
    (4, {"ship_to": EXAMPLE_ADDRESS | {"country": "AQ"}}),
    (4, {"timeout_s": 2}),
    (4, {"items": [{"sku": SCARCE, "quantity": 1, "unit_price_minor": _PRICE_MINOR}]}),
)
_E_BOOK = {"sku": "e-book", "quantity": 1, "unit_price_minor": 900, "kind": "digital"}
_WRAPPING = {"sku": "wrapping", "quantity": 1, "unit_price_minor": 250, "kind": "fee"}
_DIGITAL_SHARE = _MIXED_SHARE = _WAREHOUSE_SHARE = _SAVED_SHARE = _REFUNDED_SHARE = 0.05
_CALLED_OFF_SHARE = 0.3  # of those at the warehouse
_CANCELLED_SHARE = 0.08
_CHALLENGED_SHARE = 0.05  # of the good cards, which ask for 3-D Secure
_SINGLE_USE_SHARE = 0.9  # the rest are test tokens, which Stripe would charge twice


@dataclass(slots=True)
class Receipt:
    amount_minor: int
    should_complete: bool
    has_goods: bool
    status: str | None = None  # the verdict, if the order service ever told us one


class Shoppers:
    def __init__(self, balancer: Balancer, seed: int) -> None:
        self.receipts: dict[str, Receipt] = {}
        self.contradictions: list[tuple[str, str]] = []
        self._balancer = balancer
        self._seed = seed
        self.staff = Staff(balancer)

    async def shop(self, number: int) -> None:
        rng = random.Random(f"{self._seed}/{number}")
        [kind] = rng.choices([kind for _, kind in _MIX], [weight for weight, _ in _MIX])
        order_id = f"order-{number}"
        body, will_cancel = _body(order_id, rng) | kind, rng.random() < _CANCELLED_SHARE
        body |= _cart_like(body, rng) | _card_like(body, rng)
        is_at_warehouse, will_refund = "fulfilment" in body, rng.random() < _REFUNDED_SHARE
        calls_off = is_at_warehouse and rng.random() < _CALLED_OFF_SHARE
        await self._place(body, should_complete=not (kind or will_cancel or calls_off))
        if will_cancel:
            await asyncio.sleep(rng.expovariate(1))
            await self._cancel(order_id)
        order: Json = {"saga": "RUNNING"}
        while (is_at_warehouse or will_refund) and order["saga"] == "RUNNING":
            order = await self._look_at(order_id, wait_s=0.5)
            if is_at_warehouse and order["status"] == "CONFIRMED":
                await self.staff.finish_at_the_warehouse(order_id, calls_off)
        if will_refund and order["saga"] == "COMPLETED":
            await self.staff.refund(order, body["items"], rng)

    async def see_one_through(self, order_id: str) -> None:
        """Returns when a new order's saga has ended."""
        await self._place(_body(order_id, random.Random(order_id)), should_complete=True)
        while (await self._look_at(order_id, wait_s=2))["saga"] == "RUNNING":
            pass

    async def _look_at(self, order_id: str, wait_s: float) -> Json:
        order = await self._ask(lambda replica: replica.order(order_id, wait_s))
        self._hear(order_id, order["status"])
        return order

    async def _place(self, body: Json, should_complete: bool) -> None:
        order = await self._ask(lambda replica: replica.place(body))
        amount_minor = sum(line["quantity"] * line["unit_price_minor"] for line in body["items"])
        self.receipts[body["order_id"]] = Receipt(
            amount_minor - body.get("discount_minor", 0),
            should_complete,
            has_goods=any("kind" not in line for line in body["items"]),
        )
        self._hear(body["order_id"], order["status"])

    async def _cancel(self, order_id: str) -> None:
        try:
            self._hear(
                order_id, (await self._ask(lambda replica: replica.cancel(order_id)))["status"]
            )
        except Problem as problem:
            self._hear(order_id, "CONFIRMED" if problem.status == 409 else problem.detail)

    def _hear(self, order_id: str, status: str) -> None:
        receipt = self.receipts[order_id]
        if receipt.status not in (None, status):
            self.contradictions.append((order_id, f"was {receipt.status}, and then {status}"))
        elif status != "PENDING":
            receipt.status = status

    async def _ask(self, request: Callable[[CheckoutClient], Awaitable[Json]]) -> Json:
        return await self._balancer.ask("order", lambda each: request(CheckoutClient.over(each)))


def _body(order_id: str, rng: random.Random) -> Json:
    return {
        "order_id": order_id,
        "items": [
            {"sku": sku, "quantity": rng.randint(1, 3), "unit_price_minor": _PRICE_MINOR}
            for sku in rng.choices(PLENTY, k=rng.randint(1, 3))
        ],
        "currency": "USD",
        "payment_method": "pm_card_visa",
        "ship_to": EXAMPLE_ADDRESS,
    }


def _cart_like(body: Json, rng: random.Random) -> Json:
    """Changes that make it another kind of order."""
    if rng.random() < _DIGITAL_SHARE:
        return {"items": [_E_BOOK], "ship_to": None}
    changes: Json = {"fulfilment": "warehouse"} if rng.random() < _WAREHOUSE_SHARE else {}
    if rng.random() < _MIXED_SHARE:
        changes |= {"items": [*body["items"], _E_BOOK, _WRAPPING], "discount_minor": 500}
    return changes


def _card_like(body: Json, rng: random.Random) -> Json:
    token, order_id = body["payment_method"], body["order_id"]
    if rng.random() < _SAVED_SHARE:
        customer, is_away = f"cus_{order_id}", rng.random() < 0.5
        card = saved_card(customer, like=token)
        return {"payment_method": card, "payment_customer": customer, "off_session": is_away}
    if token == "pm_card_visa" and rng.random() < _CHALLENGED_SHARE:
        token = "pm_card_threeDSecure2Required"
    is_single_use = rng.random() < _SINGLE_USE_SHARE
    return {"payment_method": single_use_card(order_id, like=token) if is_single_use else token}
