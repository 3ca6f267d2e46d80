"""Starts, waits for, cancels and signals sagas, from any async Python program."""

import math
import time
from typing import Any, Self

from pydantic import TypeAdapter

from saga_runtime.errors import UserError
from saga_runtime.facts import RUNTIME_FIELDS, Fact
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.rows import Saga
from saga_runtime.protocol.steps import Step
from saga_runtime.settings import Environment, read_environment
from saga_runtime.views import SagaView
from saga_runtime.web.calling import Problem as Problem
from saga_runtime.web.calling import ServiceClient, escape

_as_view = TypeAdapter(SagaView).validate_python


class Client:
    """Use it in `async with`. By default it finds services and the token as `saga` does.

    Every call is safe to repeat, and is repeated through an outage for up to `retry_s`, after which
    it raises `OutageError`. A request that a service refuses raises `Problem`.
    """

    def __init__(self, env: Environment | None = None, retry_s: float = 30) -> None:
        self._services = ServiceClient(read_environment() if env is None else env, retry_s)

    async def __aenter__(self) -> Self:
        await self._services.__aenter__()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._services.__aexit__(*exc_info)

    async def start(self, plan: Plan, saga_id: str, opening: Fact) -> SagaView:
        """Returns once the saga is durable. `saga_id` is the idempotency key."""
        _check(plan, saga_id)
        _check_fact(opening)
        if not isinstance(opening, plan.opening):
            raise UserError(f"a saga of {plan.name} starts with {plan.opening.__name__}")
        body = _own_fields(opening) | {"saga_id": saga_id}
        return _as_view(await self._services.call(plan.owner, "POST", f"/sagas/{plan.name}", body))

    async def get(self, plan: Plan, saga_id: str) -> SagaView:
        return await self.wait(plan, saga_id, timeout_s=0)

    async def wait(self, plan: Plan, saga_id: str, timeout_s: float = math.inf) -> SagaView:
        """The saga once it has ended, or as it is after `timeout_s`."""
        path, give_up_at = _path(plan, saga_id), time.monotonic() + timeout_s
        while True:
            left_s = max(0, give_up_at - time.monotonic())
            view = _as_view(await self._services.call(plan.owner, "GET", path, wait_s=left_s))
            if view["saga"] is not Saga.RUNNING or time.monotonic() >= give_up_at:
                return view

    async def cancel(self, plan: Plan, saga_id: str) -> SagaView:
        """Returns once the request is durable. `wait` tells how the saga ended."""
        path = f"{_path(plan, saga_id)}/cancel"
        return _as_view(await self._services.call(plan.owner, "POST", path))

    async def signal(self, plan: Plan, saga_id: str, fact: Fact) -> None:
        """Posts the fact that a step waits for, or that step's own refusal fact."""
        _check_fact(fact)
        await self._post(plan, saga_id, type(fact), _own_fields(fact))

    async def refuse(self, plan: Plan, saga_id: str, awaited: type[Fact], reason: str) -> None:
        """Refuses the step that waits for `awaited`."""
        _check(plan, saga_id)
        if not isinstance(awaited, type):
            raise UserError("`refuse` takes the class of the fact that the step waits for")
        await self._post(plan, saga_id, _signal_step(plan, awaited).refused, {"reason": reason})

    async def _post(self, plan: Plan, saga_id: str, kind: type[Fact], body: object) -> None:
        path = f"{_path(plan, saga_id)}/signals/{kind.__name__}"
        await self._services.call(_signal_step(plan, kind).service, "POST", path, body)


def _signal_step(plan: Plan, kind: type[Fact]) -> Step:
    for step in (step for version in plan.versions for step in version.steps):
        if step.signal and kind in (step.fact, step.refused):
            return step
    raise UserError(f"no step of {plan.name} waits for {kind.__name__} as a signal")


def _check(plan: object, saga_id: object) -> None:
    if not isinstance(plan, Plan):
        raise UserError(f"give the Plan itself, imported from your app, not {_kind_of(plan)}")
    if not isinstance(saga_id, str):
        raise UserError(f"a saga's id must be a str, not {_kind_of(saga_id)}")


def _check_fact(fact: object) -> None:
    if isinstance(fact, type):
        raise UserError(f"give an instance, as in {fact.__name__}(...), not the class")
    if not isinstance(fact, Fact):
        raise UserError(f"give an instance of one of the plan's facts, not {_kind_of(fact)}")


def _kind_of(value: object) -> str:
    return f"a value of type {type(value).__name__}"


def _path(plan: Plan, saga_id: str) -> str:
    _check(plan, saga_id)
    return f"/sagas/{plan.name}/{escape(saga_id)}"


def _own_fields(fact: Fact) -> dict[str, Any]:
    return fact.model_dump(mode="json", by_alias=True, round_trip=True, exclude=set(RUNTIME_FIELDS))
