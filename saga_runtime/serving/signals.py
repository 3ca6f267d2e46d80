"""The route by which the outside world answers a step that has `signal=True`."""

import asyncio
import time
from typing import Any

from fastapi import HTTPException, Request
from pydantic import BaseModel

from saga_runtime.decision import Refusal
from saga_runtime.engine import inputs
from saga_runtime.engine.health import backoff_s
from saga_runtime.errors import BusyError, OutageError
from saga_runtime.facts import Fact, Refused, Setback
from saga_runtime.kafka.decoding import valid_traceparent
from saga_runtime.participant import Participant
from saga_runtime.protocol.part import Part
from saga_runtime.protocol.route import Leg
from saga_runtime.protocol.rows import Signal
from saga_runtime.serving.directions import no_such_signal
from saga_runtime.serving.posting import as_fact, read_fields
from saga_runtime.values import SagaId, printable

# A saga that was just started is still on its way here.
_ARRIVAL_S = 3
_CATCH_UP_S = 2


class Accepted(BaseModel):
    saga_id: str
    signal: str


def add_signal_route(service: Participant[Any], part: Part[Any]) -> None:
    plan, writer = part.plan, service.writer_of(part.plan)
    steps = [s for v in plan.versions for s in v.steps if s.signal and s.service == part.service]
    if not steps:
        return
    names = dict.fromkeys(k.__name__ for s in steps for k in (s.fact, s.refused, Refusal))

    @service.app.post(
        f"/sagas/{plan.name}/{{saga_id:path}}/signals/{{name}}",
        status_code=202,
        dependencies=[service.tokens.any()],
        description=f"`name` is one of {', '.join(names)}, and the body has that fact's fields.",
        openapi_extra={"requestBody": {"content": {"application/json": {"schema": {}}}}},
    )
    async def signal(saga_id: SagaId, name: str, request: Request) -> Accepted:
        fields = await read_fields(request)
        if name not in names:
            held = (await writer.store.read([saga_id], []))[0][saga_id].state
            if held.terms and not part.routes.is_retired(held.terms):
                part.routes.of(held.terms)  # a 503, if it may be a signal of newer code
            raise no_such_signal(plan, name)
        row = await _row_once_started(service, part, saga_id)
        if part.routes.is_retired(row.terms):
            raise HTTPException(409, "too late: the saga has ended")
        leg, kind = _step_for(name, part.routes.of(row.terms).legs_of[part.service])
        fact = _as_signal(kind, saga_id, fields)
        traceparent = valid_traceparent(request.headers.get("traceparent"))
        item = inputs.Request(saga_id, Signal(leg.name, fact), len(fact.to_json()), traceparent)
        row = await writer.submit(item)
        if not item.had_effect:
            if not (posted := part.posted(row, leg)):
                raise HTTPException(409, f"too late: the saga no longer waits for {leg.name}")
            if posted != fact:
                raise HTTPException(409, f"{leg.name} has already had a different signal")
        return Accepted(saga_id=saga_id, signal=kind.__name__)


async def _row_once_started(service: Participant[Any], part: Part[Any], saga_id: str) -> Any:
    store = service.writer_of(part.plan).store

    async def read() -> Any:
        row = (await store.read([saga_id], []))[0][saga_id]
        has_arrived = part.knows(row.state, part.plan.opening.__name__) or row.state.unwinding
        if not has_arrived and row.has_waiting_events:
            raise BusyError("this saga's events are parked or deferred here")
        return row.state if has_arrived else None

    give_up_at, tries = time.monotonic() + _ARRIVAL_S, 0
    while time.monotonic() < give_up_at:
        if found := await read():
            return found
        await asyncio.sleep(backoff_s(tries := tries + 1, first_s=0.01, cap_s=0.25))
    try:
        await asyncio.wait_for(service.kafka.wait_until_read(service.name), _CATCH_UP_S)
    except TimeoutError, OutageError:
        raise BusyError("this service is behind, and has not heard of that saga yet") from None
    if found := await read():
        return found
    raise HTTPException(404, f"saga_id: no such saga has a step in the {service.name} service")


def _step_for(name: str, legs: list[Leg]) -> tuple[Leg, type[Fact]]:
    signals = [leg for leg in legs if leg.step.signal]
    if name == Refusal.__name__ and len(signals) > 1:
        choices = " or ".join(leg.step.refused.__name__ for leg in signals)
        raise HTTPException(422, f"name: say which step is refused, with {choices}")
    for leg in signals:
        if name == leg.name:
            return leg, leg.step.fact
        if name in (leg.step.refused.__name__, Refusal.__name__):
            return leg, leg.step.refused
    raise HTTPException(409, f"this saga has no step that waits for {name}")


def _as_signal(kind: type[Fact], saga_id: str, fields: dict[str, Any]) -> Fact:
    if not issubclass(kind, Setback) or issubclass(kind, Refused):
        return as_fact(kind, saga_id, fields)
    reason = fields.get("reason") if "reason" in kind.model_fields else fields.pop("reason", None)
    return as_fact(kind, saga_id, fields, unwinding={"reason": printable(str(reason or "refused"))})
