"""A plan's examples, as the requests that a client would make."""

from typing import Any

from saga_runtime import Fact, Plan
from saga_runtime.facts import RUNTIME_FIELDS
from saga_runtime.protocol.samples import sample_of


def openings(plan: Plan) -> list[Fact]:
    """The examples of its opening fact, or else one that is made up."""
    given = [example for example in plan.examples if type(example) is plan.opening]
    return given or [sample_of(plan.opening)]


def example_body(fact: Fact) -> dict[str, Any]:
    return fact.model_dump(mode="json", by_alias=True, round_trip=True, exclude=set(RUNTIME_FIELDS))
