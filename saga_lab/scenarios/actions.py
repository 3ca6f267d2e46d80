"""The steps that make something happen."""

import asyncio
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from checkout.testing import EXAMPLE_ADDRESS
from saga_lab.scenarios.stage import Stage, WrongOutcomeError
from saga_ops.trace.log import Span, find_records
from saga_runtime.kafka.clients import Kafka
from saga_runtime.settings import SERVICES

Service = Literal["order", "inventory", "payment", "shipping"]


class Step(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @property
    def needs_own_stack(self) -> bool:
        return False

    async def play(self, stage: Stage) -> None:
        raise NotImplementedError


class SetStock(Step):
    do: Literal["stock"]
    on_hand: dict[str, int]

    async def play(self, stage: Stage) -> None:
        for sku, units in self.on_hand.items():
            await stage.client.set_stock(stage.own(sku), units)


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
    ship_to: dict[str, Any] = {}

    async def play(self, stage: Stage) -> None:
        body = self.model_dump(mode="json", exclude={"do", "copies"})
        body["ship_to"] = EXAMPLE_ADDRESS | self.ship_to
        for line in body["items"]:
            line["sku"] = stage.own(line["sku"])
        numbered = [f"{self.order_id}-{number + 1}" for number in range(self.copies)]
        ids = [stage.own(name) for name in (numbered if self.copies > 1 else [self.order_id])]
        await asyncio.gather(*(stage.client.place(body | {"order_id": name}) for name in ids))
        stage.placed[self.order_id] = ids


class Cancel(Step):
    do: Literal["cancel"]
    order_id: str

    async def play(self, stage: Stage) -> None:
        await stage.client.cancel(stage.own(self.order_id))


class Stop(Step):
    """`kill` is SIGKILL."""

    do: Literal["stop", "kill"]
    service: Service

    @property
    def needs_own_stack(self) -> bool:
        return True

    async def play(self, stage: Stage) -> None:
        assert stage.fleet
        replicas = stage.fleet.running(self.service)
        stage.stopped.setdefault(self.service, []).extend(replicas)
        await asyncio.gather(
            *(each.kill() if self.do == "kill" else each.stop() for each in replicas)
        )


class Start(Step):
    do: Literal["start"]
    service: Service

    async def play(self, stage: Stage) -> None:
        await stage.restart(self.service)


class Republish(Step):
    """Puts each of an order's events on the topic again, and waits until all have been read."""

    do: Literal["republish"]
    order_id: str

    async def play(self, stage: Stage) -> None:
        kafka = Kafka(stage.env)
        found = await find_records(kafka, stage.own(self.order_id), Span(only_recent=True))
        if not found.records:
            raise WrongOutcomeError(f"{self.order_id} has no recent events")
        async with asyncio.timeout(60):
            async with kafka.producer() as producer:
                for old in found.records:
                    headers = list(old.headers)
                    await producer.send_and_wait(kafka.topic, old.value, old.key, headers=headers)
            await asyncio.gather(*(kafka.wait_until_read(name) for name in SERVICES))
