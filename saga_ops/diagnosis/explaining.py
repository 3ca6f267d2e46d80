"""Says which event a running saga is owed, why it has not come, and what helps."""

import shlex
from collections.abc import Mapping
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel

from saga_ops.client import escape
from saga_ops.diagnosis.evidence import Evidence
from saga_ops.diagnosis.owing import Debt, is_cancelling
from saga_ops.diagnosis.vitals import Vitals
from saga_ops.diagnosis.wording import duration, fields_to_fill, reworded
from saga_ops.parked.remedies import is_contradiction
from saga_ops.plans import NO_ROW
from saga_runtime.errors import UserError
from saga_runtime.protocol.route import Leg
from saga_runtime.protocol.rows import Phase
from saga_runtime.settings import Environment, service_url

Cause = Literal[
    "unsent", "lag", "parked", "locked", "version", "provider", "down", "signal", "escalated"
]

HELD_BACK = "it waits for a replica that has"  # how the cause of such a deferred event begins


class Waiting(BaseModel):
    service: str
    event: str  # or "the outcome of" a step, when that decides which event comes
    since: datetime
    cause: Cause
    detail: str
    command: str


class Surroundings(NamedTuple):
    env: Environment
    vitals: Mapping[str, Vitals]
    kafka_trouble: str | None
    unreadable: Mapping[str, str]  # databases


class _Reason(NamedTuple):
    cause: Cause
    detail: str
    command: str


def explain(evidence: Evidence, around: Surroundings) -> Waiting | None:
    if not evidence.steps:
        return None
    unsent = [(row, service) for service, rows in evidence.unsent.items() for row in rows]
    if unsent:
        row, service = min(unsent, key=lambda pair: pair[0]["since"])
        reason = _why_unsent(service, row["cause"], evidence, around)
        return Waiting(service=service, event=row["type"], since=row["since"], **reason._asdict())
    owner, last = evidence.view.owner, max(evidence.steps, key=evidence.steps.__getitem__)
    # With nothing owed, all that is left is for the plan's own service to read the last event.
    owed = evidence.debts() or [Debt(owner, last.rpartition(".")[2], last)]
    if owner in evidence.parked:  # whoever else is late, the saga cannot end or time out
        owed = [owed[0]._replace(service=owner)]
    elif not evidence.route:  # then all that can be seen is where its events have stopped
        owed = [owed[0]._replace(service=s) for s in (*evidence.parked, *evidence.deferred, owner)]
    waits = [_waiting(debt, evidence, around, last) for debt in owed]
    return min(waits, key=lambda wait: (wait.cause == "signal", wait.cause == "lag"))


def _why_unsent(
    service: str, refusal: str | None, evidence: Evidence, around: Surroundings
) -> _Reason:
    if refusal or around.kafka_trouble:
        command = "saga status" if around.kafka_trouble else "saga parked list"
        return _Reason("unsent", refusal or str(around.kafka_trouble), command)
    if not (slot := evidence.slots.get(service)):
        return _Reason("unsent", "no relay has sent it", f"saga relay {service}")
    if not slot.trouble and (vitals := around.vitals.get(service)) and not vitals.is_up:
        detail = "no replica is running to check that its connector sent it"
        return _Reason("down", detail, f"saga run {service} --no-relay")
    return _Reason("unsent", slot.trouble or "its connector has not sent it yet", "saga status")


def _waiting(debt: Debt, evidence: Evidence, around: Surroundings, last: str) -> Waiting:
    service, event, after = debt
    cause, detail, command = _why(service, evidence, around)
    since = evidence.steps.get(after) or evidence.steps[last]
    route, standing = evidence.route, evidence.standings.get(service, NO_ROW)
    doing = standing.leg if standing.phase is Phase.DOING else None
    if route and route.pivot and is_cancelling(route, evidence.steps):
        pivot = route.pivot
        asked = f"{pivot.step.service} to say whether {pivot.name} can be called off"
        detail = f"a cancellation waits for {asked}: {detail}"
        event = pivot.name if doing == pivot else event
    elif doing and cause == "provider" and _is_undoing(service, evidence):
        # Only the call's outcome tells whether the step will be undone or skipped.
        event = f"the outcome of {doing.name}"
        detail = f"the saga is undone once this call is settled: {detail}"
    if cause == "parked":
        since = evidence.parked[service]["since"]
    return Waiting(
        service=service, event=event, since=since, cause=cause, detail=detail, command=command
    )


def _is_undoing(service: str, evidence: Evidence) -> bool:
    """The checkout is left out, as scripts rely on the events that its traces name."""
    return evidence.view.noun == "saga" and bool(evidence.rows[service]["is_unwinding"])


def _why(service: str, evidence: Evidence, around: Surroundings) -> _Reason:
    view, vitals = evidence.view, around.vitals.get(service)
    if parked := evidence.parked.get(service):
        behind = f"; the {view.noun}'s deadline waits behind it" * (service == view.owner)
        command = f"saga parked show {service}#{parked['id']}"
        return _Reason("parked", reworded(parked["cause"], view.noun) + behind, command)
    if service in around.unreadable and not (
        vitals and vitals.is_up and not vitals.stalls and not vitals.lag
    ):
        return _Reason("down", around.unreadable[service], "saga status")
    if vitals and not vitals.is_up:
        command = f"saga run {service if service in view.tables else 'IMPORT_PATH'}"
        return _Reason("down", "no replica is running", command)
    if deferred := evidence.deferred.get(service):
        if HELD_BACK in deferred["cause"]:
            return _Reason("version", deferred["cause"], f"saga run {service}")
        return _Reason("locked", reworded(deferred["cause"], view.noun), "saga parked list")
    if reason := _by_its_row(service, evidence, around.env):
        return reason
    if vitals and vitals.lag == 0:
        is_orchestrated = evidence.route and evidence.route.is_orchestrated
        cure = (
            "it is asked for again" if is_orchestrated else f"the {view.noun}'s deadline heals that"
        )
        detail = f"it has read all there is; if an event was lost, {cure}"
        return _Reason("lag", detail, _following(evidence))
    behind = f"its lag is {vitals.lag:,}" if vitals and vitals.lag else "it is behind"
    return _Reason("lag", around.kafka_trouble or behind, "saga status")


def _by_its_row(service: str, evidence: Evidence, env: Environment) -> _Reason | None:
    if not (row := evidence.rows.get(service)):
        return None
    leg, phase = evidence.standings[service].leg, evidence.standings[service].phase
    show = f"saga parked show {shlex.quote(f'{service}:{evidence.saga_id}')}"
    if leg and leg.step.signal and phase is Phase.FAILED:
        return _Reason("escalated", row["escalation"], show)
    if row["call"] or phase in (Phase.FAILED, Phase.UNDO_FAILED):
        call = (row["call"] or "").partition("#")[0]
        if row["call_error"]:
            detail = f"{call} has failed {row['call_tries']} times: {row['call_error']}"
        else:
            detail = f"{call} has no final answer yet" if call else row["escalation"]
        command = show if row["escalation"] or row["call_error"] else _following(evidence)
        return _Reason("provider", evidence.hooks.why_unsettled(service, row) or detail, command)
    if is_contradiction(row["escalation"] or ""):
        return _Reason("escalated", row["escalation"], show)
    # Once the saga is being undone, the step waits for that news instead.
    is_undoing = evidence.own_row and evidence.own_row["is_unwinding"]
    if leg and leg.step.signal and phase is Phase.DOING and not is_undoing:
        limit = f", within {duration(leg.step.timeout_s)} in all" if leg.step.timeout_s else ""
        detail = f"{leg.name} or a refusal has to be posted{limit}"
        return _Reason("signal", detail, _request_for(leg, evidence, env))
    if not is_undoing and (awaited := evidence.hooks.awaited_request(service, evidence)):
        token = '-H "Authorization: Bearer $SAGA_ADMIN_TOKEN"'
        command = f"curl -X POST {_url(env, service, awaited.path)} {token}"
        return _Reason("signal", awaited.detail, command)
    return None


def _url(env: Environment, service: str, path: str) -> str:
    try:
        return shlex.quote(service_url(env, service) + path)
    except UserError:
        return f'"$SAGA_{service.upper()}_URL"{path}'


def _request_for(signal: Leg, evidence: Evidence, env: Environment) -> str:
    path = f"/sagas/{evidence.view.name}/{escape(evidence.saga_id)}/signals/{signal.name}"
    url = _url(env, signal.step.service, path)
    headers = '-H "Authorization: Bearer $SAGA_API_TOKEN" -H "Content-Type: application/json"'
    return f"curl {url} {headers} -d {shlex.quote(fields_to_fill(signal.step.fact))}"


def _following(evidence: Evidence) -> str:
    return f"saga trace --follow -- {shlex.quote(evidence.saga_id)}"
