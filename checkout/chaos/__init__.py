"""The checkout in `saga chaos`: shoppers, stand-ins for Stripe and EasyPost, and the money."""

import asyncio
import random
from contextlib import AsyncExitStack
from typing import NoReturn

from checkout.chaos.books import check_books
from checkout.chaos.shoppers import PLENTY, SCARCE, Shoppers
from checkout.client import CheckoutClient
from saga_cli.standin import StandIn
from saga_lab.chaos.faults import PROVIDER_TIMEOUT_S, SLOW_ANSWER_S, STORM_SHARE
from saga_lab.chaos.hooks import ChaosHooks
from saga_ops.audit.report import Report
from saga_runtime.settings import Environment

_STORMS_THAT_EXPIRE_KEYS = 0.25


class Hooks(ChaosHooks):
    stands_in_for = ("payment", "shipping")

    async def stand_in(self, scope: AsyncExitStack) -> dict[str, str]:
        self._stand_in = StandIn(seed=self.seed, timeout_s=PROVIDER_TIMEOUT_S)
        await scope.enter_async_context(self._stand_in)
        scope.callback(asyncio.create_task(self._answer_challenges()).cancel)
        self.providers.append(_StandInFaults(self._stand_in))
        return self._stand_in.env

    async def prepare(self, env: Environment) -> None:
        self._shoppers = Shoppers(self.balancer, self.seed)
        self._stock = dict.fromkeys(PLENTY, 10**9) | {SCARCE: self.sagas // 100}
        async with CheckoutClient(env) as client:
            await client.set_levels(self._stock)

    async def run_one(self, number: int) -> None:
        await self._shoppers.shop(number)

    async def see_one_through(self, saga_id: str) -> None:
        await self._shoppers.see_one_through(saga_id)

    async def check(self, env: Environment, report: Report) -> None:
        supplied = sum(self._stock.values())
        async with CheckoutClient(env) as client:
            await check_books(report, client, self._shoppers, self._stand_in, supplied)

    async def _answer_challenges(self) -> NoReturn:
        """The customers pass 3-D Secure."""
        while True:
            await asyncio.sleep(1)
            for client_secret in self._stand_in.stripe.challenges():
                self._stand_in.stripe.authenticate(client_secret)


class _StandInFaults:
    callers = ("payment",)

    def __init__(self, stand_in: StandIn) -> None:
        self._stand_in = stand_in

    @property
    def failed_requests(self) -> int:
        return self._stand_in.faults.injected.total()

    def begin_storm(self) -> None:
        self._stand_in.faults.rate = STORM_SHARE

    def end_storm(self, rng: random.Random) -> None:
        self._stand_in.faults.rate = 0
        if rng.random() < _STORMS_THAT_EXPIRE_KEYS:
            self._stand_in.expire_keys()

    def set_slow(self, is_slow: bool) -> None:
        """Stripe's confirmation, and each provider's last step."""
        answer_after_s = self._stand_in.faults.answer_after_s
        answer_after_s.clear()
        if is_slow:
            answer_after_s |= dict.fromkeys(["confirm", "capture", "buy"], SLOW_ANSWER_S)
