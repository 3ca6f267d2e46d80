"""The whole system at a glance: each service's backlog, and the sagas that are overdue."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from saga_ops.diagnosis.evidence import Addition, Databases, Evidence, TraceHooks, gather_evidence
from saga_ops.diagnosis.explaining import Cause, Surroundings, Waiting, explain
from saga_ops.diagnosis.vitals import Vitals, take_vitals
from saga_ops.plans import PlanView, keyed_for, noun_in, views_in
from saga_runtime.errors import OutageError
from saga_runtime.postgres.backlog import BACKLOG
from saga_runtime.postgres.slot import SLOT, Slot
from saga_runtime.postgres.tables import IS_OVERDUE
from saga_runtime.protocol.plan import Plan
from saga_runtime.settings import Environment, services_in
from saga_runtime.webhooks.table import WEBHOOK_BACKLOG, WebhookBacklog

LATE_AFTER_S = 30
MAX_EXPLAINED = 2000  # of each plan
_LATE = f"""
    SELECT order_id, count(*) OVER () AS total FROM (
        SELECT order_id, created_at, {IS_OVERDUE} AS is_overdue FROM {{table}}
        WHERE deadline_at IS NOT NULL AND NOT ({{may_wait}}) ORDER BY deadline_at) running
    WHERE created_at <= now() - $1::float8 * interval '1 s' OR is_overdue
    ORDER BY created_at LIMIT {MAX_EXPLAINED}
"""


class ServiceStatus(BaseModel):
    vitals: Vitals
    database_trouble: str | None = None
    oldest_unsent_s: float | None = None
    parked: int | None = None
    deferred: int | None = None
    escalated: int | None = None
    failing_calls: int | None = None
    cdc: Slot | None = None
    webhooks: WebhookBacklog | None = None

    @property
    def trouble(self) -> str | None:
        stalls = (f"{loop}: {cause}" for loop, cause in self.vitals.stalls.items())
        own = (self.database_trouble or next(stalls, None)) if self.vitals.is_up else "down"
        others = (part.trouble for part in (self.cdc, self.webhooks) if part)
        return "; ".join(filter(None, [own, *others])) or None


class Holdup(BaseModel):
    """The overdue sagas of one plan that wait on one service for one cause."""

    service: str
    cause: Cause
    sagas: int
    example: str  # the oldest
    since: datetime  # when that was started
    detail: str
    command: str
    plan: str = Field(exclude=True)
    at_stake: Addition = Field(exclude=True)


class Status(BaseModel):
    kafka_trouble: str | None
    services: dict[str, ServiceStatus]
    overdue_sagas: int | None = 0  # None if a plan's own database cannot say
    holdups: list[Holdup] = []
    noun: str = Field(exclude=True)
    unread_plans: list[str] = Field(default=[], exclude=True)

    @property
    def ok(self) -> bool:
        needy = (s.trouble or s.parked or s.escalated for s in self.services.values())
        return not (self.kafka_trouble or self.overdue_sagas or any(needy))

    def as_json(self) -> dict[str, Any]:
        holdups = [
            keyed_for(self.noun, {**holdup.model_dump(), **holdup.at_stake.fields})
            for holdup in self.holdups
        ]
        return keyed_for(self.noun, self.model_dump() | {"holdups": holdups})


async def read_status(
    env: Environment, databases: Databases, late_after_s: float = LATE_AFTER_S
) -> Status:
    vitals, kafka_trouble = await take_vitals(env, services_in(env))

    async def read(service: str) -> ServiceStatus:
        try:
            [backlog] = await databases.fetch(service, BACKLOG)
            slots = [Slot(**row) for row in await databases.fetch(service, SLOT)]
            [webhooks] = await databases.fetch(service, WEBHOOK_BACKLOG)
        except OutageError as outage:
            return ServiceStatus(vitals=vitals[service], database_trouble=str(outage))
        return ServiceStatus(
            vitals=vitals[service],
            cdc=next(iter(slots), None),
            webhooks=WebhookBacklog(**webhooks),
            **backlog,
        )

    services = dict(zip(vitals, await asyncio.gather(*map(read, vitals)), strict=True))
    status, overdue = Status(kafka_trouble=kafka_trouble, services=services, noun=noun_in(env)), 0
    for view in views_in(env):
        may_wait = f"{_awaits_a_signal(view.plan)} OR {view.hooks('trace', TraceHooks).may_wait}"
        query = _LATE.format(table=view.own_table.name, may_wait=may_wait)
        try:
            late = await databases.fetch(view.owner, query, late_after_s)
        except OutageError:
            status.unread_plans.append(view.name)
            continue
        overdue += late[0]["total"] if late else 0
        sagas, unreadable = await gather_evidence(databases, view, [r["order_id"] for r in late])
        if outsiders := {debt.service for saga in sagas for debt in saga.debts()} - vitals.keys():
            vitals |= (await take_vitals(env, sorted(outsiders)))[0]
        status.holdups += _holdups(
            view, sagas, Surroundings(env, vitals, kafka_trouble, unreadable)
        )
    status.overdue_sagas = overdue or (None if status.unread_plans else 0)
    status.holdups.sort(key=lambda holdup: -holdup.sagas)
    return status


def _awaits_a_signal(plan: Plan) -> str:
    """SQL for a saga that waits only for a signal. That may take weeks, so it is not overdue."""

    def is_past(step: str) -> str:
        return f"(facts ? '{step}' OR terms -> 'skipped' ? '{step}')"

    places = []
    for version in plan.versions:
        for number, stage in enumerate(version.stages):
            if signals := [step for step in stage if step.signal]:
                so_far = (step for each in version.stages[: number + 1] for step in each)
                done = [is_past(step.name) for step in so_far if step not in signals]
                has_all = " AND ".join(is_past(step.name) for step in signals)
                shape = f"terms ->> 'shape' = '{version.shape}'"
                places.append(" AND ".join([shape, *done, f"NOT ({has_all})"]))
    if not places:
        return "false"
    request = plan.facts.cancel_requested
    is_wanted = f"(status = 'CONFIRMED' OR NOT facts ? '{request.__name__}')" if request else "true"
    return f"""coalesce(({" OR ".join(places)}) AND {is_wanted} AND unwinding IS NULL
        AND escalation IS NULL AND (status = 'CONFIRMED' OR NOT {IS_OVERDUE}), false)"""


def _holdups(view: PlanView, sagas: Iterable[Evidence], around: Surroundings) -> Iterator[Holdup]:
    groups = defaultdict[tuple[str, Cause], list[tuple[Evidence, Waiting]]](list)
    for saga in sagas:
        if saga.is_running and (waiting := explain(saga, around)):
            groups[waiting.service, waiting.cause].append((saga, waiting))
    for group in groups.values():
        oldest, waiting = group[0]
        yield Holdup(
            sagas=len(group),
            example=oldest.saga_id,
            since=oldest.own_row["created_at"],
            plan=view.name,
            at_stake=oldest.hooks.at_stake([saga for saga, _ in group]),
            **waiting.model_dump(exclude={"event", "since"}),
        )
