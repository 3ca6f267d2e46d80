"""Trying things out, which only a stack with sandbox providers allows."""

import asyncio
import secrets
from collections import deque
from dataclasses import dataclass

from checkout.client import CheckoutClient
from checkout.scenarios import require_sandbox
from checkout.testing import EXAMPLE_ADDRESS
from saga_lab.scenarios.files import Scenario, load_scenarios
from saga_lab.scenarios.runner import play
from saga_lab.scenarios.stage import Stage
from saga_ops.client import Client
from saga_runtime.app import load_app
from saga_runtime.errors import UserError, describe
from saga_runtime.settings import Environment

SKU = "console-sample"  # its own, so that no real stock is touched
PAYMENT_METHODS = ("pm_card_visa", "pm_card_declined", "pm_capture_fails", "pm_capture_slow")
DESTINATIONS = {
    "the United States": {},
    "Antarctica: no courier": {"country": "AQ"},
    "an undeliverable address": {"postal_code": "UNDELIVERABLE"},
}


@dataclass
class Run:
    scenario: Scenario
    stage: Stage
    task: asyncio.Task[str | None]

    @property
    def order_id(self) -> str | None:
        return next((ids[0] for ids in self.stage.placed.values()), None)

    @property
    def result(self) -> str:
        if not self.task.done():
            return "running"
        error = self.task.exception()
        return describe(error) if error else self.task.result() or "as expected"


class Sandbox:
    def __init__(self, env: Environment, client: Client) -> None:
        self.scenarios = {s.name: s for s in load_scenarios(load_app(env)) if not s.needs_own_stack}
        self.runs = deque[Run](maxlen=10)
        self._env, self._client = env, CheckoutClient.over(client)

    async def place(self, form: dict[str, str]) -> str:
        await require_sandbox(self._client)
        try:
            quantity, price_minor = int(form["quantity"]), int(form["unit_price_minor"])
            ship_to = EXAMPLE_ADDRESS | DESTINATIONS[form["destination"]]
        except KeyError, ValueError:
            raise UserError(
                "Give a quantity and a price as whole numbers, and a destination."
            ) from None
        await self._client.set_stock(SKU, 1000)
        order = {
            "order_id": f"try-{secrets.token_hex(3)}",
            "items": [{"sku": SKU, "quantity": quantity, "unit_price_minor": price_minor}],
            "currency": "USD",
            "payment_method": form.get("payment_method"),
            "ship_to": ship_to,
        }
        return str((await self._client.place(order))["order_id"])

    async def start(self, name: str) -> str | None:
        """Returns its first order as soon as there is one, so that it can be watched."""
        await require_sandbox(self._client)
        if name not in self.scenarios:
            raise UserError("There is no such scenario.")
        stage = Stage.shared(self._env, self._client)
        run = Run(
            self.scenarios[name], stage, asyncio.create_task(play(self.scenarios[name], stage))
        )
        self.runs.appendleft(run)
        while not (run.order_id or run.task.done()):
            await asyncio.sleep(0.01)
        return run.order_id
