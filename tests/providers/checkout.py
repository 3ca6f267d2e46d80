"""A deployment together with the stand-in that it talks to."""

import asyncio
from dataclasses import dataclass

from saga_cli.standin import Account, StandIn
from tests.support.orders import body, line
from tests.support.system import System, until

PRICE = 7000
VOIDED = Account("USD", authorizations=[PRICE], voids=[PRICE])
REFUNDED = Account("USD", authorizations=[PRICE], captures=[PRICE], refunds=[PRICE])


@dataclass
class Checkout:
    system: System
    providers: StandIn

    async def new_order(self, price=PRICE, **fields):
        """Stocked, but not placed, so that faults can be scripted for its id."""
        order = body(**{"items": [line(await self.system.stocked(), 1, price)]} | fields)
        return order["order_id"], order

    async def place(self, order):
        await self.system.client.place(order)

    async def ending(self, order_id):
        ended = await self.system.client.order(order_id, wait_s=30)
        assert ended["saga"] != "RUNNING"
        return ended

    async def run(self, order):
        await self.place(order)
        return await self.ending(order["order_id"])

    async def payment(self, order_id, status):
        """Waits until the payment API shows that status."""

        async def shown():
            payments = await self.system.client.payments(order_id)
            return payments and payments[0]["status"] == status and payments[0]

        return await until(shown)

    async def cancel(self, order_id):
        """Returns once the payment service knows of it."""
        await self.system.client.cancel(order_id)
        query = "SELECT FROM payments WHERE order_id = $1 AND unwinding IS NOT NULL"
        await until(lambda: self.system.sql("payment", query, order_id))

    def assert_fulfilled_once(self, order_id):
        account = self.providers.ledger[order_id]
        assert (account.authorizations, account.captures) == ([PRICE], [PRICE])
        assert (account.refunds, len(account.labels)) == ([], 1)


async def happens(event):
    await asyncio.wait_for(event.wait(), 30)
