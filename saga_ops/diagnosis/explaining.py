"""Says which event an open order is owed, why it has not come, and what helps."""

import shlex
from collections.abc import Mapping
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel

from saga_ops.diagnosis.evidence import Evidence
from saga_ops.diagnosis.owing import Debt, debts
from saga_ops.diagnosis.vitals import Vitals
from saga_runtime.settings import SERVICES

Cause = Literal["unsent", "lag", "parked", "locked", "provider", "down"]
Money = Literal["none", "held", "unsettled", "charged", "refunded", "released"]

_REFUSED = ("VOID_FAILED", "REFUND_FAILED", "DISPATCH_FAILED")


class Waiting(BaseModel):
    service: str
    event: str
    since: datetime
    cause: Cause
    detail: str
    command: str


class Surroundings(NamedTuple):
    vitals: Mapping[str, Vitals]
    kafka_trouble: str | None
    unreadable: Mapping[str, str]  # databases


def explain(evidence: Evidence, around: Surroundings) -> Waiting | None:
    if not evidence.steps:
        return None
    unsent = [(row, service) for service, rows in evidence.unsent.items() for row in rows]
    if unsent:
        row, service = min(unsent, key=lambda pair: pair[0]["since"])
        detail = row["cause"] or around.kafka_trouble or "no relay has sent it"
        command = "saga parked list" if row["cause"] else f"saga relay {service}"
        command = "saga status" if around.kafka_trouble else command
        return _waiting(service, row["type"], row["since"], "unsent", detail, command)
    # With nothing owed, all that is left is for the order service to read the last event.
    last = max(evidence.steps, key=evidence.steps.__getitem__)
    owed = debts(evidence.steps, evidence.approvers) or [
        Debt("order", last.rpartition(".")[2], last)
    ]
    if "order" in evidence.parked:  # whoever else is late, the order cannot end or time out
        owed = [owed[0]._replace(service="order")]
    reasons = [_why(debt, evidence, around) for debt in owed]
    return min(reasons, key=lambda reason: reason.cause == "lag")


def where_the_money_is(evidence: Evidence) -> Money:
    steps, payment = evidence.steps, evidence.rows.get("payment")
    if any(row.get("amount_minor") == 0 for row in evidence.rows.values()):
        return "none"
    if "PaymentRefunded" in steps:
        return "refunded"
    if "PaymentCaptured" in steps or "OrderConfirmed" in steps:
        return "charged"
    if "PaymentVoided" in steps:
        return "released"
    may_be_capturing = "CourierBooked" in steps and "PaymentCaptureFailed" not in steps
    if payment["status"] in ("AUTHORIZING", "CAPTURING") if payment else may_be_capturing:
        return "unsettled"
    return "held" if "PaymentAuthorized" in steps else "none"


def _why(debt: Debt, evidence: Evidence, around: Surroundings) -> Waiting:
    service, event, after = debt
    row, vitals = evidence.rows.get(service), around.vitals.get(service)
    since = evidence.steps[after]
    if parked := evidence.parked.get(service):
        command = f"saga parked show {service}#{parked['id']}"
        detail = parked["cause"] + "; the order's deadline waits behind it" * (service == "order")
        return _waiting(service, event, parked["since"], "parked", detail, command)
    if service in around.unreadable and not (
        vitals and vitals.is_up and not vitals.stalls and not vitals.lag
    ):
        return _waiting(service, event, since, "down", around.unreadable[service], "saga status")
    if vitals and not vitals.is_up:
        command = f"saga run {service if service in SERVICES else 'IMPORT_PATH'}"
        return _waiting(service, event, since, "down", "no replica is running", command)
    if deferred := evidence.deferred.get(service):
        return _waiting(service, event, since, "locked", deferred["cause"], "saga parked list")
    if row and (row["call"] or row["status"] in _REFUSED):
        call = (row["call"] or "").partition("#")[0]
        if row["status"] == "REQUIRES_ACTION":
            detail = "the customer has not completed 3-D Secure"
        elif row["call_error"]:
            detail = f"{call} has failed {row['call_tries']} times: {row['call_error']}"
        else:
            detail = f"{call} has no final answer yet" if call else row["escalation"]
        command = f"saga parked show {shlex.quote(f'{service}:{evidence.order_id}')}"
        command = command if row["escalation"] or row["call_error"] else _following(evidence)
        return _waiting(service, event, since, "provider", detail, command)
    if vitals and vitals.lag == 0:
        detail = "it has read all there is; if an event was lost, the order's deadline heals that"
        return _waiting(service, event, since, "lag", detail, _following(evidence))
    behind = f"its lag is {vitals.lag:,}" if vitals and vitals.lag else "it is behind"
    return _waiting(service, event, since, "lag", around.kafka_trouble or behind, "saga status")


def _following(evidence: Evidence) -> str:
    return f"saga trace --follow -- {shlex.quote(evidence.order_id)}"


def _waiting(
    service: str, event: str, since: datetime, cause: Cause, detail: str, command: str
) -> Waiting:
    return Waiting(
        service=service, event=event, since=since, cause=cause, detail=detail, command=command
    )
