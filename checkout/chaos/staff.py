"""The shop's staff: they pack or call off warehouse orders, and send refunds that race."""

import asyncio
import random
from contextlib import suppress

from checkout.client import CheckoutClient
from events.values import Line, units_by_sku
from saga_lab.chaos.clients import Balancer
from saga_ops.client import Json, Problem


class Staff:
    def __init__(self, balancer: Balancer) -> None:
        self.refunds: dict[str, dict[str, int]] = {}  # accepted amounts, by order and refund
        self._balancer = balancer

    async def finish_at_the_warehouse(self, order_id: str, calls_off: bool) -> None:
        """It may have to be sent again: a restore can lose a request that has published nothing."""
        act = CheckoutClient.call_off if calls_off else CheckoutClient.dispatch
        with suppress(Problem):  # the order has failed, or shipping has yet to hear that it is paid
            await self._balancer.ask(
                "shipping", lambda each: act(CheckoutClient.over(each), order_id)
            )

    async def refund(self, order: Json, items: list[Json], rng: random.Random) -> None:
        """Together they often ask for more than the order bought, and two may be alike."""
        goods = units_by_sku(Line(**line) for line in items if "kind" not in line)
        requests = [
            {
                "refund_id": f"refund-{number}",
                "amount_minor": order["amount_minor"] // rng.choice([1, 2, 2, 3]),
                "restock": [{"sku": sku, "quantity": 1} for sku in goods if rng.random() < 0.5],
            }
            for number in range(rng.randint(1, 4))
        ]
        await asyncio.gather(*(self._send(order["order_id"], each) for each in requests))

    async def _send(self, order_id: str, body: Json) -> None:
        try:
            await self._balancer.ask(
                "order", lambda each: CheckoutClient.over(each).refund(order_id, body)
            )
        except Problem as problem:
            if problem.status != 409:
                raise
        else:
            self.refunds.setdefault(order_id, {})[body["refund_id"]] = body["amount_minor"]
