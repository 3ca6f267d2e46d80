"""One payment's rules and gateway, a call at a time, with no Kafka or Postgres."""

from events import CourierBooked, OrderCancelled, StockReserved, Unwinding
from payment_svc.gateway import perform
from payment_svc.rules import rules
from saga_cli.standin import single_use_card
from saga_runtime.decision import CallContext
from saga_runtime.engine.batch import Row
from saga_runtime.errors import OutageError
from saga_testing.turn import Answer, take_turn
from tests.providers.checkout import PRICE
from tests.support.orders import body, created, line

CARD = single_use_card("1")
BOOKED = CourierBooked(order_id="O-1")
CANCELLED = OrderCancelled(order_id="O-1", unwinding=Unwinding(reason="cancelled"))


class Driver:
    """Starts with order O-1's first call open. `row` can be saved, and put back."""

    def __init__(self, gateway, card=CARD, deployment="ours"):
        self._gateway, self._deployment = gateway, deployment
        self.row = Row(rules.blank("O-1"))
        self.hear(created(body(order_id="O-1", items=[line("X", 1, PRICE)], payment_method=card)))
        self.hear(StockReserved(order_id="O-1"))

    @property
    def payment(self):
        return self.row.state

    def hear(self, message):
        self.row = take_turn(rules, self.row, message, {}).row

    async def ask(self, row, is_repeat=True):
        """The gateway's answer to that row's call."""
        request = CallContext(row.call.key("O-1"), is_repeat, self._deployment)
        return await perform(self._gateway, row.call, row.state, request)

    async def step(self, is_repeat=False):
        self.hear(Answer(await self.ask(self.row, is_repeat)))

    async def run(self, calls=20):
        """Makes each open call, until there is none or so many were made."""
        is_repeat = False
        for _ in range(calls):
            if self.row.call:
                try:
                    await self.step(is_repeat or self.row.call.wait_s > 0)
                    is_repeat = False
                except OutageError:
                    is_repeat = True
