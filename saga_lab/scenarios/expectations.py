"""The steps that check something. Each waits for it, and checks only the fields that it gives."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from saga_lab.scenarios.actions import Step
from saga_lab.scenarios.stage import Stage, eventually
from saga_ops.client import Json
from saga_ops.trace.story import trace_order


class Expectation(Step):
    within_s: float = Field(default=20, gt=0, le=600)

    @property
    def expected(self) -> dict[str, object]:
        """The optional fields that the file gives. The required ones say what to look at."""
        required = {name for name, field in type(self).model_fields.items() if field.is_required()}
        return self.model_dump(mode="json", exclude_unset=True, exclude={"within_s", *required})

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not self.expected:
            raise ValueError("it expects nothing")
        return self

    async def play(self, stage: Stage) -> None:
        await eventually(lambda: self.observe(stage), self.expected, self.within_s)

    async def observe(self, stage: Stage) -> Mapping[str, object]:
        raise NotImplementedError


class ExpectOutcome(Expectation):
    """What can be expected of a saga of any plan. TOML has no null, so "none" stands for it."""

    saga: str = ""
    failed_step: str = ""
    reason: str = ""
    compensations_run: list[str] = Field(default_factory=list)
    # In any order, duplicates included. A list that names no command suits either driver.
    events: list[str] = Field(default_factory=list)
    steps: list[str] = Field(default_factory=list)  # in the orchestrator's log, among others

    @model_validator(mode="after")
    def _sort_events(self) -> Self:
        self.events.sort()
        return self

    async def outcome_of(self, stage: Stage, saga_id: str, saga: Json) -> Json:
        seen = {name: "none" if value is None else value for name, value in saga.items()}
        seen["is_final"] = saga["saga"] != "RUNNING" and "events" not in self.expected
        logged = (f"{entry['step']} {entry['status']}" for entry in saga.get("steps", ()))
        seen["steps"] = [entry for entry in logged if entry in self.steps]
        if "events" in self.expected:
            events = (await trace_order(stage.env, saga_id)).events
            commands = {event.type for event in events if event.mark == "command"}
            ignored = commands if commands.isdisjoint(self.events) else ()
            seen["events"] = sorted(event.type for event in events if event.type not in ignored)
        return seen


class ExpectSaga(ExpectOutcome):
    do: Literal["expect"]
    saga_id: str
    facts: dict[str, dict[str, Any]] = Field(default_factory=dict)  # with at least these fields

    async def observe(self, stage: Stage) -> Mapping[str, object]:
        saga = await stage.saga(self.saga_id).get(stage.client)
        seen = await self.outcome_of(stage, stage.own(self.saga_id), saga)
        seen["facts"] = {
            name: {field: fields[field] for field in self.facts[name] if field in fields}
            for name, fields in saga.get("facts", {}).items()
            if name in self.facts
        }
        return seen


class ExpectEnd(Step):
    """The saga ends, whether it completes or fails."""

    do: Literal["expect_end"]
    saga_id: str
    within_s: float = Field(default=20, gt=0, le=600)

    async def play(self, stage: Stage) -> None:
        async def observe() -> dict[str, object]:
            saga = await stage.saga(self.saga_id).get(stage.client)
            return {"the saga": "RUNNING" if saga["saga"] == "RUNNING" else "ended"}

        await eventually(observe, {"the saga": "ended"}, self.within_s)
