"""The routes of a plan's own service."""

import json
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import ValidationError

from saga_runtime.facts import Fact
from saga_runtime.participant import Participant
from saga_runtime.protocol.history import logged_steps
from saga_runtime.protocol.owner import Owner
from saga_runtime.protocol.rows import SagaRow, Status
from saga_runtime.serving.desk import PREFER, Desk
from saga_runtime.serving.posting import as_fact, documented_fact, read_fields
from saga_runtime.settings import Environment
from saga_runtime.values import SagaId, Value
from saga_runtime.views import SagaPage, SagaView
from saga_runtime.web.auth import Guard
from saga_runtime.web.bodies import invalid
from saga_runtime.web.express import with_express_route
from saga_runtime.web.texts import NewSagaId


class _Named(Value):
    saga_id: NewSagaId


def add_saga_routes(env: Environment, service: Participant[Any], owner: Owner[SagaRow]) -> None:
    app, token, plan = service.app, [service.tokens.any()], owner.plan
    desk = Desk(env, service, owner, partial(_view, owner), ("terms", "facts"))
    path = f"/sagas/{plan.name}"

    @app.post(
        path,
        status_code=202,
        response_model=SagaView,
        dependencies=token,
        openapi_extra=documented_fact(plan.opening, with_id=True) | PREFER,
    )
    async def start(request: Request) -> Response:
        """Answers once the saga is durable. `saga_id` is the idempotency key."""
        fields = await read_fields(request)
        try:
            saga_id = _Named.model_validate(fields).saga_id
            del fields["saga_id"]
            opening = as_fact(plan.opening, saga_id, fields)
            plan.terms_for(opening)  # which checks a `timeout_s` of its own
        except ValidationError as error:
            raise invalid(error) from None
        # Without defaults, so that a field added later leaves stored fingerprints valid.
        given = opening.model_dump(mode="json", exclude_unset=True, exclude_defaults=True)
        canonical = json.dumps(given, sort_keys=True).encode()
        fingerprint = sha256(canonical).hexdigest()[:32]
        asked = owner.start_request(opening, fingerprint, len(canonical))
        return await desk.start(saga_id, asked, request)

    service.server.app = with_express_route(app, path, Guard(service.tokens, False), start)

    @app.get(path, dependencies=token)
    async def list_sagas(
        status: Status | None = None,
        after: SagaId | None = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    ) -> SagaPage:
        """Newest first, without their facts."""
        sagas, following = await desk.page(status, after, limit)
        return SagaPage(sagas=sagas, next=following)

    @app.get(path + "/{saga_id:path}", dependencies=token, openapi_extra=PREFER)
    async def get_saga(saga_id: SagaId, request: Request) -> SagaView:
        return await desk.show(saga_id, request)

    @app.post(path + "/{saga_id:path}/cancel", dependencies=token, openapi_extra=PREFER)
    async def cancel(saga_id: SagaId, request: Request) -> SagaView:
        """409 once the saga is confirmed. Cancelling twice is harmless."""
        return await desk.cancel(saga_id, request)


def _view(owner: Owner[SagaRow], row: SagaRow, is_overdue: bool) -> SagaView:
    why = row.unwinding
    shown = SagaView(
        saga_id=row.order_id,
        status=row.status,
        saga=row.saga,
        failed_step=why.failed_step if why else None,
        reason=why.reason if why else None,
        compensations_run=list(why.undone) if why else [],
    )
    if row.facts:
        shown["facts"] = {type(fact).__name__: fact.shown() for fact in _facts(owner, row)}
    if row.history:
        shown["steps"] = logged_steps(row.history)
    if is_overdue:
        shown["overdue"] = True
    return shown


def _facts(owner: Owner[SagaRow], row: SagaRow) -> list[Fact]:
    """Of a version that this code lacks, it shows those that it can read, and so can mask."""
    if owner.plan.version_for(row.terms):
        return list(owner.known_facts(row))
    facts = []
    for step_fact in dict.fromkeys([owner.plan.opening, *(s.fact for s in owner.plan.steps)]):
        with suppress(ValidationError):
            facts.append(owner.recall(row, step_fact))
    return [fact for fact in facts if fact]
