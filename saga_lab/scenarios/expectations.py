"""The steps that check something. Each waits for it, and checks only the fields that it gives."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from saga_lab.scenarios.actions import Step
from saga_lab.scenarios.stage import Stage, WrongOutcomeError, eventually
from saga_ops.client import Json
from saga_ops.trace.story import trace_order


class Expectation(Step):
    within_s: float = Field(20, gt=0, le=600)

    @property
    def expected(self) -> dict[str, object]:
        return self.model_dump(exclude_unset=True, exclude={"do", "within_s", "order_id", "sku"})

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not self.expected:
            raise ValueError("it expects nothing")
        return self

    async def play(self, stage: Stage) -> None:
        await eventually(lambda: self.observe(stage), self.expected, self.within_s)

    async def observe(self, stage: Stage) -> Mapping[str, object]:
        raise NotImplementedError


class ExpectOrder(Expectation):
    """TOML has no null, so "none" stands for it."""

    do: Literal["expect"]
    order_id: str
    status: str = ""
    saga: str = ""
    amount_minor: int = 0
    failed_step: str = ""
    reason: str = ""
    compensations_run: list[str] = Field(default_factory=list)
    reservation: str = ""
    payment: str = ""
    shipment: str = ""
    events: list[str] = Field(default_factory=list)  # in any order, duplicates included
    charges: int = 0  # by the sandbox gateway's own ledger

    @property
    def needs_own_stack(self) -> bool:
        return "charges" in self.expected

    @model_validator(mode="after")
    def _sort_events(self) -> Self:
        self.events.sort()
        return self

    async def observe(self, stage: Stage) -> Mapping[str, object]:
        order_id, client = stage.own(self.order_id), stage.client
        order = await client.order(order_id)
        seen = {name: "none" if value is None else value for name, value in order.items()}
        seen["is_final"] = order["saga"] != "RUNNING" and "events" not in self.expected
        parts = {
            "reservation": client.reservations,
            "payment": client.payments,
            "shipment": client.shipments,
        }
        for name in parts.keys() & self.expected:  # the others' services may be stopped
            seen[name] = _status(await parts[name](order_id))
        if "charges" in self.expected:
            entries = Path(stage.env["SAGA_SANDBOX_LEDGER"]).iterdir()
            seen["charges"] = [entry.read_text("utf-8") for entry in entries].count(order_id)
        if "events" in self.expected:
            seen["events"] = sorted(e.type for e in (await trace_order(stage.env, order_id)).events)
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
        orders = await asyncio.gather(*map(stage.client.order, ids))
        payments = await asyncio.gather(*map(stage.client.payments, ids))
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
        return await stage.client.stock(stage.own(self.sku))


def _status(listed: list[Json]) -> str:
    return str(listed[0]["status"]) if listed else "none"
