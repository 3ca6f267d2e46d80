"""The steps that make something happen."""

import asyncio
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, ValidationInfo

from saga_lab.examples import example_body, openings
from saga_lab.routes import SagaAt
from saga_lab.scenarios.stage import Stage, WrongOutcomeError, eventually
from saga_ops.client import Problem
from saga_ops.trace.log import Span, find_records
from saga_runtime.facts import Driver
from saga_runtime.kafka.clients import Kafka
from saga_runtime.protocol.samples import sample_of

_SIGNAL_WITHIN_S = 20


def _in_app(service: str, info: ValidationInfo) -> str:
    assert info.context
    if service not in (services := info.context["app"].services):
        raise ValueError(f"choose from {', '.join(services)}")
    return service


ServiceName = Annotated[str, AfterValidator(_in_app)]


class Step(BaseModel):
    """One `[[step]]` of a file. A subclass narrows `do` to a `Literal` of its names."""

    model_config = ConfigDict(extra="forbid", strict=True)

    do: str

    @property
    def needs_own_stack(self) -> bool:
        return False

    async def play(self, stage: Stage) -> None:
        raise NotImplementedError


class StartSaga(Step):
    """`fields` replace those of the plan's first example. The service itself checks them."""

    do: Literal["start"]
    saga_id: str
    plan: str | None = None  # needed only if the app has several
    fields: dict[str, Any] = {}
    without: list[str] = []  # fields of the example to leave out, as TOML has no null

    async def play(self, stage: Stage) -> None:
        plan, saga_id = stage.plan_named(self.plan), stage.own(self.saga_id)
        example = example_body(openings(plan)[0])
        body = {name: value for name, value in example.items() if name not in self.without}
        body |= self.model_dump(mode="json")["fields"]
        await SagaAt(plan, saga_id).start(stage.client, body)
        stage.placed[self.saga_id], stage.plans[self.saga_id] = [saga_id], plan


class Signal(Step):
    """Posts the fact of a step with `signal=True`, or with `refuse`, the reason for refusing it."""

    do: Literal["signal"]
    saga_id: str
    fact: str
    fields: dict[str, Any] = {}
    refuse: str | None = None
    unless_too_late: bool = False  # it is then no fault that an earlier step was refused

    async def play(self, stage: Stage) -> None:
        plan = stage.saga(self.saga_id).plan
        step = next((each for each in plan.steps if each.signal and each.name == self.fact), None)
        if not step:
            raise WrongOutcomeError(f"the plan {plan.name} has no signal named {self.fact}")
        fields = example_body(sample_of(step.fact, plan.examples))
        fields |= self.model_dump(mode="json")["fields"]

        async def post() -> dict[str, object]:
            try:
                await stage.saga(self.saga_id).signal(stage.client, step, fields, self.refuse)
            except Problem as problem:
                if problem.status == 409 and self.unless_too_late:
                    return {"the answer": "accepted"}
                if problem.status != 404:  # which means that the service has yet to hear of it
                    raise
                return {"the answer": problem.detail}
            return {"the answer": "accepted"}

        await eventually(post, {"the answer": "accepted"}, _SIGNAL_WITHIN_S)


class Cancel(Step):
    do: Literal["cancel"]
    saga_id: str

    async def play(self, stage: Stage) -> None:
        await stage.saga(self.saga_id).cancel(stage.client)


class Stop(Step):
    """`kill` is SIGKILL."""

    do: Literal["stop", "kill"]
    service: ServiceName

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


class StartService(Step):
    do: Literal["start"]
    service: ServiceName

    async def play(self, stage: Stage) -> None:
        await stage.restart(self.service)


class SwitchDriver(Step):
    """Restarts each plan's own service with another `SAGA_DRIVER`, until the scenario ends."""

    do: Literal["switch"]
    driver: Driver

    @property
    def needs_own_stack(self) -> bool:
        return True

    async def play(self, stage: Stage) -> None:
        await stage.switch_driver(self.driver)


class Republish(Step):
    """Puts each of a saga's events on the topic again, and waits until all have been read."""

    do: Literal["republish"]
    saga_id: str = Field(validation_alias=AliasChoices("saga_id", "order_id"))

    async def play(self, stage: Stage) -> None:
        kafka = Kafka(stage.env)
        found = await find_records(kafka, stage.own(self.saga_id), Span(only_recent=True))
        if not found.records:
            raise WrongOutcomeError(f"{self.saga_id} has no recent events")
        async with asyncio.timeout(60):
            async with kafka.producer() as producer:
                for old in found.records:
                    headers = list(old.headers)
                    await producer.send_and_wait(kafka.topic, old.value, old.key, headers=headers)
            await asyncio.gather(*(kafka.wait_until_read(name) for name in stage.app.services))
