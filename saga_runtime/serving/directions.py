"""Tells a client where to send a request under /sagas that this service has no route for."""

from collections.abc import Sequence
from typing import Any, NoReturn

from fastapi import APIRouter, HTTPException, Request

from saga_runtime.decision import Refusal
from saga_runtime.participant import Participant
from saga_runtime.protocol.plan import Plan


def add_directions(service: Participant[Any], plans: Sequence[Plan]) -> None:
    """Call it last, as the first route that matches is taken."""
    router = APIRouter(dependencies=[service.tokens.any()], include_in_schema=False)
    by_name = {plan.name: plan for plan in plans}

    def plan_in(request: Request) -> Plan:
        if not (plan := by_name.get(request.path_params["plan"])):
            raise HTTPException(404, f"plan: no such plan; choose from {', '.join(by_name)}")
        return plan

    @router.post("/sagas/{plan}/{saga_id:path}/signals/{name}", response_model=None)
    async def misdirected_signal(name: str, request: Request) -> NoReturn:
        raise no_such_signal(plan_in(request), name)

    @router.api_route("/sagas/{plan}", methods=["GET", "POST"], response_model=None)
    @router.api_route("/sagas/{plan}/{rest:path}", methods=["GET", "POST"], response_model=None)
    async def misdirected(request: Request) -> NoReturn:
        plan = plan_in(request)
        if any(v.is_implied or plan.owner in v.service_classes for v in plan.versions):
            raise HTTPException(
                404, f"the {plan.owner} service has routes of its own: see its /docs"
            )
        if plan.owner != service.name:
            raise HTTPException(
                404, f"send this to the {plan.owner} service, not to {service.name}"
            )
        detail = "a saga is read with GET; POST goes to its /cancel or its /signals/NAME"
        raise HTTPException(405, detail, {"Allow": "GET"})

    service.app.include_router(router)


def no_such_signal(plan: Plan, name: str) -> HTTPException:
    """For a signal that this service does not take."""
    steps = [step for version in plan.versions for step in version.steps if step.signal]
    takers = dict.fromkeys(
        step.service
        for step in steps
        if name in (step.name, step.refused.__name__, Refusal.__name__)
    )
    if takers:
        return HTTPException(404, f"name: post {name} to the {' or '.join(takers)} service")
    if not steps:
        return HTTPException(404, f"name: no step of {plan.name} waits for a signal")
    choices = dict.fromkeys(
        f"{kind.__name__} (at the {step.service} service)"
        for step in steps
        for kind in (step.fact, step.refused, Refusal)
    )
    return HTTPException(404, f"name: no such signal; choose from {', '.join(choices)}")
