"""The steps that only the checkout's scenarios have."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from checkout import checkout
from checkout.client import CheckoutClient
from checkout.testing import EXAMPLE_ADDRESS
from saga_lab.scenarios.actions import Step
from saga_lab.scenarios.expectations import Expectation, ExpectOutcome
from saga_lab.scenarios.stage import Stage, WrongOutcomeError
from saga_ops.client import Json
from saga_runtime.protocol.steps import snake_case


class SetStock(Step):
    do: Literal["stock"]
    on_hand: dict[str, int]

    async def play(self, stage: Stage) -> None:
        for sku, units in self.on_hand.items():
            await CheckoutClient.over(stage.client).set_stock(stage.own(sku), units)


class _Line(BaseModel, extra="allow"):
    sku: str


class Place(Step, extra="allow"):
    """Its other fields are the body of `POST /orders`, which the service itself checks."""

    do: Literal["place"]
    order_id: str
    copies: int = Field(1, ge=1, le=500)  # placed all at once
    items: list[_Line]
    currency: str = "USD"
    payment_method: str = "pm_card_visa"
    ship_to: dict[str, Any] = Field(default_factory=dict)

    async def play(self, stage: Stage) -> None:
        body = self.model_dump(mode="json", exclude={"do", "copies"})
        body["ship_to"] = EXAMPLE_ADDRESS | self.ship_to
        for line in body["items"]:
            line["sku"] = stage.own(line["sku"])
        numbered = [f"{self.order_id}-{number + 1}" for number in range(self.copies)]
        ids = [stage.own(name) for name in (numbered if self.copies > 1 else [self.order_id])]
        await asyncio.gather(
            *(CheckoutClient.over(stage.client).place(body | {"order_id": name}) for name in ids)
        )
        stage.placed[self.order_id] = ids


class CancelOrder(Step):
    do: Literal["cancel"]
    order_id: str

    async def play(self, stage: Stage) -> None:
        await CheckoutClient.over(stage.client).cancel(stage.own(self.order_id))


class ExpectOrder(ExpectOutcome):
    do: Literal["expect"]
    order_id: str
    status: str = ""
    amount_minor: int = 0
    reservation: str = ""
    payment: str = ""
    shipment: str = ""
    charges: int = 0  # by the sandbox gateway's own ledger

    @property
    def needs_own_stack(self) -> bool:
        return "charges" in self.expected

    async def observe(self, stage: Stage) -> Mapping[str, object]:
        order_id, client = stage.own(self.order_id), CheckoutClient.over(stage.client)
        parts = {
            "reservation": client.reservations,
            "payment": client.payments,
            "shipment": client.shipments,
        }
        seen: Json = {}
        # Only those services are asked that have to be, as the others may be stopped.
        if checkout.name not in stage.stopped or self.expected.keys() - {*parts, "charges"}:
            seen = await self.outcome_of(stage, order_id, await client.order(order_id))
        for name in parts.keys() & self.expected:
            seen[name] = _status(await parts[name](order_id))
        if "charges" in self.expected:
            entries = Path(stage.env["SAGA_SANDBOX_LEDGER"]).iterdir()
            seen["charges"] = [entry.read_text("utf-8") for entry in entries].count(order_id)
        return self._without_inserted_steps(stage, seen)

    def _without_inserted_steps(self, stage: Stage, seen: Json) -> Json:
        """In an extended checkout, a list that names none of the added facts ignores them."""
        plan = stage.plan_named(checkout.name)
        added = {kind.__name__ for kind in set(plan.fact_types()) - set(checkout.fact_types())}
        added |= set(map(snake_case, added))
        for field in {"events", "compensations_run"} & self.expected.keys():
            if added.isdisjoint(getattr(self, field)):
                seen[field] = [name for name in seen[field] if name not in added]
        return seen


class ExpectCopies(Expectation):
    do: Literal["expect_copies"]
    order_id: str
    completed: int = 0
    failed: int = 0
    payments: int = 0

    async def observe(self, stage: Stage) -> Mapping[str, object]:
        if not (ids := stage.placed.get(self.order_id)):
            raise WrongOutcomeError(f"no earlier step placed {self.order_id}")
        orders = await asyncio.gather(*map(CheckoutClient.over(stage.client).order, ids))
        payments = await asyncio.gather(*map(CheckoutClient.over(stage.client).payments, ids))
        sagas = Counter(order["saga"] for order in orders)
        return {
            "completed": sagas["COMPLETED"],
            "failed": sagas["FAILED"],
            "payments": sum(map(len, payments)),
            "is_final": not sagas["RUNNING"],
        }


class ExpectStock(Expectation):
    do: Literal["expect_stock"]
    sku: str
    on_hand: int = 0
    reserved: int = 0
    available: int = 0

    async def observe(self, stage: Stage) -> Mapping[str, object]:
        return await CheckoutClient.over(stage.client).stock(stage.own(self.sku))


def _status(listed: list[Json]) -> str:
    return str(listed[0]["status"]) if listed else "none"
