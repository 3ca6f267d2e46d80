"""The whole system at a glance: each service's backlog, and the orders that are late."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from pydantic import BaseModel

from saga_ops.diagnosis.evidence import Databases, Evidence, gather_evidence
from saga_ops.diagnosis.explaining import Cause, Surroundings, explain
from saga_ops.diagnosis.vitals import Vitals, take_vitals
from saga_runtime.errors import OutageError
from saga_runtime.postgres.backlog import BACKLOG
from saga_runtime.settings import Environment, services_in

LATE_AFTER_S = 30
MAX_EXPLAINED = 2000
_LATE = f"""
    SELECT order_id, count(*) OVER () AS total FROM (
        SELECT order_id, created_at, deadline_at FROM orders
        WHERE deadline_at IS NOT NULL ORDER BY deadline_at) running
    WHERE created_at <= now() - $1::float8 * interval '1 s' OR deadline_at <= now()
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

    @property
    def trouble(self) -> str | None:
        stalls = (f"{loop}: {cause}" for loop, cause in self.vitals.stalls.items())
        return (self.database_trouble or next(stalls, None)) if self.vitals.is_up else "down"


class Holdup(BaseModel):
    """The late orders that wait on one service for one cause."""

    service: str
    cause: Cause
    orders: int = 0
    example: str  # the oldest
    since: datetime  # when that was placed
    detail: str
    command: str
    amount_minor: Counter[str] = Counter()  # by currency
    units_held: int = 0


class Status(BaseModel):
    kafka_trouble: str | None
    services: dict[str, ServiceStatus]
    overdue_orders: int | None  # None if the order database cannot say
    holdups: list[Holdup]

    @property
    def ok(self) -> bool:
        needy = (s.trouble or s.parked or s.escalated for s in self.services.values())
        return not (self.kafka_trouble or self.overdue_orders or any(needy))


async def read_status(
    env: Environment, databases: Databases, late_after_s: float = LATE_AFTER_S
) -> Status:
    vitals, kafka_trouble = await take_vitals(env, services_in(env))

    async def read(service: str) -> ServiceStatus:
        try:
            [backlog] = await databases.fetch(service, BACKLOG)
        except OutageError as outage:
            return ServiceStatus(vitals=vitals[service], database_trouble=str(outage))
        return ServiceStatus(vitals=vitals[service], **backlog)

    services = dict(zip(vitals, await asyncio.gather(*map(read, vitals)), strict=True))
    try:
        late = await databases.fetch("order", _LATE, late_after_s)
    except OutageError:
        return Status(
            kafka_trouble=kafka_trouble, services=services, overdue_orders=None, holdups=[]
        )
    evidence, unreadable = await gather_evidence(databases, [row["order_id"] for row in late])
    if strangers := {name for order in evidence for name in order.approvers} - vitals.keys():
        vitals |= (await take_vitals(env, sorted(strangers)))[0]
    return Status(
        kafka_trouble=kafka_trouble,
        services=services,
        overdue_orders=late[0]["total"] if late else 0,
        holdups=_holdups(evidence, Surroundings(vitals, kafka_trouble, unreadable)),
    )


def _holdups(orders: Iterable[Evidence], around: Surroundings) -> list[Holdup]:
    holdups: dict[tuple[str, Cause], Holdup] = {}
    for evidence in orders:
        order, hold = evidence.rows.get("order"), evidence.rows.get("inventory")
        if not order or order["saga"] != "RUNNING" or not (waiting := explain(evidence, around)):
            continue
        if (key := (waiting.service, waiting.cause)) not in holdups:
            why = waiting.model_dump(exclude={"event", "since"})
            holdups[key] = Holdup(example=evidence.order_id, since=order["created_at"], **why)
        holdups[key].orders += 1
        holdups[key].amount_minor[order["currency"]] += order["amount_minor"]
        holdups[key].units_held += hold["units"] if hold and hold["status"] == "PENDING" else 0
    return sorted(holdups.values(), key=lambda holdup: -holdup.orders)
