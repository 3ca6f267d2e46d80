"""What each service's database says of some orders. A database that is away is only a gap."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from saga_runtime.errors import OutageError, UserError
from saga_runtime.postgres.database import Database
from saga_runtime.settings import SERVICES, Environment

Record = Any  # a row, read by column name
_PATIENCE_S = 3

_COLUMNS = {
    "order": (
        "orders",
        "status, saga, amount_minor, currency, approvers, unwinding IS NOT NULL AS is_unwinding",
    ),
    "inventory": (
        "reservations",
        "status, (SELECT sum(value::bigint)::bigint FROM jsonb_each(cart)) AS units",
    ),
    "payment": ("payments", "status, approved_by, unwinding ->> 'failed_step' AS failed_step"),
    "shipping": ("shipments", "status"),
}
_ROWS = """
    SELECT order_id, created_at, updated_at, call, call_tries, call_error, escalation, {columns}
    FROM {table} WHERE order_id = ANY($1)
"""
# The outbox has no index by order, which would slow every write. It is short unless Kafka is away.
_HELD_UP = """
    SELECT 'unsent' AS kind, aggregateid AS order_id, seq AS id, id AS event_id, type,
           created_at AS since, refusal AS cause
    FROM outbox WHERE aggregateid IN (SELECT unnest($1::text[]))
    UNION ALL
    SELECT 'parked', order_id, id, NULL, NULL, parked_at, cause
    FROM parked_events WHERE order_id = ANY($1) AND resolved_at IS NULL
    UNION ALL
    SELECT 'deferred', order_id, id, NULL, NULL, deferred_at, cause
    FROM deferred_events WHERE order_id = ANY($1)
    ORDER BY id
"""
# The events that a row's status proves were written to its outbox.
_AUTHORIZED = ("PaymentAuthorized",)
_CAPTURED = (*_AUTHORIZED, "PaymentCaptured")
_BOOKED = ("CourierBooked",)
_PROVES: dict[str, dict[str, tuple[str, ...]]] = {
    "order": {
        "PENDING": ("OrderCreated",),
        "CONFIRMED": ("OrderCreated", "OrderConfirmed"),
        "CANCELLED": ("OrderCreated", "OrderCancelled"),
    },
    "inventory": {
        "PENDING": ("StockReserved",),
        "RESERVED": ("StockReserved", "StockCommitted"),
        "REFUSED": ("StockReservationFailed",),
        **dict.fromkeys(("RELEASED", "RESTOCKED"), ("StockReserved", "StockReleased")),
    },
    "payment": {
        **dict.fromkeys(("AUTHORIZED", "CAPTURING", "VOIDING", "VOID_FAILED"), _AUTHORIZED),
        **dict.fromkeys(("CHARGED", "REFUNDING", "REFUND_FAILED"), _CAPTURED),
        "CAPTURE_FAILED": (*_AUTHORIZED, "PaymentCaptureFailed"),
        "DECLINED": ("PaymentDeclined",),
        "VOIDED": (*_AUTHORIZED, "PaymentVoided"),
        "REFUNDED": (*_CAPTURED, "PaymentRefunded"),
    },
    "shipping": {
        **dict.fromkeys(
            ("BOOKED", "DISPATCHING", "DISPATCH_FAILED", "REBOOKING", "RELEASING", "ABANDONING"),
            _BOOKED,
        ),
        "UNAVAILABLE": ("CourierUnavailable",),
        "DISPATCHED": (*_BOOKED, "ShipmentDispatched"),
        "RELEASED": (*_BOOKED, "CourierReleased"),
        "ABANDONED": (*_BOOKED, "ShipmentAbandoned"),
    },
}


@dataclass
class Evidence:
    """One order's. The first four are by service."""

    order_id: str
    rows: dict[str, Record] = field(default_factory=dict)
    unsent: dict[str, list[Record]] = field(default_factory=dict)
    parked: dict[str, Record] = field(default_factory=dict)  # the first in line
    deferred: dict[str, Record] = field(default_factory=dict)  # likewise
    # When each step was decided: `StockReserved`, or `payment.StepSkipped` if it is signed.
    steps: dict[str, datetime] = field(default_factory=dict)
    approvers: Sequence[str] = ()


class Databases:
    """Pools, kept open for as long as a tool runs."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._pools: dict[str, Database] = {}

    async def fetch(self, service: str, sql: str, *args: object) -> list[Record]:
        try:
            if service not in self._pools:
                self._pools[service] = Database(self._env, service)
            async with asyncio.timeout(_PATIENCE_S):
                return await self._pools[service].fetch(sql, *args)
        except TimeoutError:
            raise OutageError(f"the {service} database does not answer") from None
        except UserError as error:
            raise OutageError(str(error)) from None

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()


async def gather_evidence(
    databases: Databases, order_ids: Sequence[str]
) -> tuple[list[Evidence], dict[str, str]]:
    """And why each database that could not be read could not be."""
    found = {order_id: Evidence(order_id) for order_id in order_ids}
    unreadable = {}

    async def read(service: str) -> None:
        table, columns = _COLUMNS[service]
        try:
            rows = await databases.fetch(
                service, _ROWS.format(table=table, columns=columns), order_ids
            )
            held_up = await databases.fetch(service, _HELD_UP, order_ids)
        except OutageError as outage:
            unreadable[service] = str(outage)
            return
        for row in rows:
            _enter(found[row["order_id"]], service, row)
        for row in held_up:
            evidence = found[row["order_id"]]
            if row["kind"] == "unsent":
                evidence.unsent.setdefault(service, []).append(row)
            else:
                firsts = evidence.parked if row["kind"] == "parked" else evidence.deferred
                firsts.setdefault(service, row)

    await asyncio.gather(*map(read, SERVICES))
    return list(found.values()), unreadable


def _enter(evidence: Evidence, service: str, row: Record) -> None:
    evidence.rows[service] = row
    steps = [*_PROVES[service].get(row["status"], ())]
    if row["status"] == "SKIPPED":
        steps.append(f"{service}.StepSkipped")
    if service == "payment":
        steps += (f"{approver}.OrderApproved" for approver in row["approved_by"])
        if row["status"].startswith("VOID") and row["failed_step"] == "payment":
            steps.append("PaymentCaptureFailed")
    if service == "order":
        evidence.approvers = row["approvers"]
        steps += ["OrderAbandoned"] * (row["status"] == "CONFIRMED" and row["is_unwinding"])
    for step in steps:
        evidence.steps[step] = row["created_at" if step == "OrderCreated" else "updated_at"]
