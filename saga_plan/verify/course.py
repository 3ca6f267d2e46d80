"""The steps that one saga must take, read from the plan with none of the protocol's routing."""

from collections.abc import Collection, Iterable

from saga_runtime.facts import Fact
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.steps import Step


class Course:
    def __init__(self, version: Plan, skipped: Collection[str], using_up: Collection[type]) -> None:
        self.stage = {
            step: number
            for number, stage in enumerate(version.stages)
            for step in stage
            if step.name not in skipped
        }
        self._using_up = using_up
        self.steps = list(self.stage)
        self.pivot = version.pivot
        self.after_pivot = [step for step in self.steps if step in version.steps_after_pivot]
        self.until_pivot = [step for step in self.steps if step not in self.after_pivot]
        self.by_fact = {step.fact: step for step in self.steps}
        self.undos: set[type[Fact]] = {step.undone for step in self.steps if step.undone}
        self.can_be_abandoned = bool(self.pivot and self.pivot.undone)
        self.final_pivot = None if self.can_be_abandoned else self.pivot

    def of(self, service: str) -> list[Step]:
        return [step for step in self.steps if step.service == service]

    def must_succeed(self, kind: type[Fact]) -> bool:
        """An undo or a step after the pivot: its refusal is escalated, and it is tried again."""
        return kind in self.undos or self.by_fact.get(kind) in self.after_pivot

    def standing(self, done: Iterable[type[Fact]]) -> list[Step]:
        """The steps that these steps and undos leave in effect, in the plan's order."""
        steps: list[Step] = []
        for kind in done:
            if step := self.by_fact.get(kind):
                steps = sorted({*steps, step}, key=self.steps.index)
                continue
            undo: type[Fact] | None = kind
            while undo and (undone := [step for step in steps if step.undone is undo]):
                steps.remove(undone[-1])
                undo = undone[-1].replaces
        return steps

    def to_undo(self, standing: Iterable[Step]) -> list[Step]:
        """Of one service's. A final step may use up the holds before it, as a label does."""
        steps: list[Step] = []
        for step in standing:
            if step.undone:
                steps.append(step)
            elif step.fact in self._using_up:
                steps = []
        return steps
