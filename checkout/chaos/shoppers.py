"""The clients: they place a seeded mix of orders, and keep their own record of what was said."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from checkout.client import CheckoutClient
from checkout.testing import EXAMPLE_ADDRESS
from saga_cli.standin import single_use_card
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
_CANCELLED_SHARE = 0.08
_CHALLENGED_SHARE = 0.05  # of the good cards, which ask for 3-D Secure
_SINGLE_USE_SHARE = 0.9  # the rest are test tokens, which Stripe would charge twice


@dataclass(slots=True)
class Receipt:
    amount_minor: int
    should_complete: bool
    status: str | None = None  # the verdict, if the order service ever told us one


class Shoppers:
    def __init__(self, balancer: Balancer, seed: int) -> None:
        self.receipts: dict[str, Receipt] = {}
        self.contradictions: list[tuple[str, str]] = []
        self._balancer = balancer
        self._seed = seed

    async def shop(self, number: int) -> None:
        rng = random.Random(f"{self._seed}/{number}")
        [kind] = rng.choices([kind for _, kind in _MIX], [weight for weight, _ in _MIX])
        order_id = f"order-{number}"
        body, will_cancel = _body(order_id, rng) | kind, rng.random() < _CANCELLED_SHARE
        if body["payment_method"] == "pm_card_visa" and rng.random() < _CHALLENGED_SHARE:
            body["payment_method"] = "pm_card_threeDSecure2Required"
        if rng.random() < _SINGLE_USE_SHARE:
            body["payment_method"] = single_use_card(order_id, like=body["payment_method"])
        await self._place(body, should_complete=not kind and not will_cancel)
        if will_cancel:
            await asyncio.sleep(rng.expovariate(1))
            await self._cancel(order_id)

    async def see_one_through(self, order_id: str) -> None:
        """Returns when a new order's saga has ended."""
        await self._place(_body(order_id, random.Random(order_id)), should_complete=True)
        order: Json = {"saga": "RUNNING"}
        while order["saga"] == "RUNNING":
            order = await self._ask(lambda replica: replica.order(order_id, wait_s=2))
            self._hear(order_id, order["status"])

    async def _place(self, body: Json, should_complete: bool) -> None:
        order = await self._ask(lambda replica: replica.place(body))
        amount_minor = sum(line["quantity"] * line["unit_price_minor"] for line in body["items"])
        self.receipts[body["order_id"]] = Receipt(amount_minor, should_complete)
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
