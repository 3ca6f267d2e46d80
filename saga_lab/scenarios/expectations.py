"""The steps that check something. Each waits for it, and checks only the fields that it gives."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from saga_lab.scenarios.actions import Step
from saga_lab.scenarios.stage import Stage, eventually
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


class ExpectSaga(Expectation):
    """TOML has no null, so "none" stands for it."""

    do: Literal["expect"]
    saga_id: str
    saga: str = ""
    failed_step: str = ""
    reason: str = ""
    compensations_run: list[str] = Field(default_factory=list)
    facts: dict[str, dict[str, Any]] = Field(
        default_factory=dict
    )  # each, with at least these fields
    events: list[str] = Field(default_factory=list)  # in any order, duplicates included

    @model_validator(mode="after")
    def _sort_events(self) -> Self:
        self.events.sort()
        return self

    async def observe(self, stage: Stage) -> Mapping[str, object]:
        saga_id = stage.own(self.saga_id)
        saga = await stage.saga(self.saga_id).get(stage.client)
        seen = {name: "none" if value is None else value for name, value in saga.items()}
        seen["is_final"] = saga["saga"] != "RUNNING" and "events" not in self.expected
        seen["facts"] = {
            name: {field: fields[field] for field in self.facts[name] if field in fields}
            for name, fields in saga.get("facts", {}).items()
            if name in self.facts
        }
        if "events" in self.expected:
            seen["events"] = sorted(e.type for e in (await trace_order(stage.env, saga_id)).events)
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
