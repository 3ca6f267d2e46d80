"""A saga's events and its present state, as data."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from operator import not_
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from saga_ops.diagnosis.evidence import Addition, Databases, Evidence, gather_evidence
from saga_ops.diagnosis.explaining import Surroundings, Waiting, explain
from saga_ops.diagnosis.vitals import Vitals, take_vitals
from saga_ops.plans import PlanView, keyed_for, noun_in, view_named, views_in
from saga_ops.trace.events import TracedEvent, traced
from saga_ops.trace.footprints import find_footprints
from saga_ops.trace.log import RECORDS_PAST_END, Found, Span, find_records
from saga_runtime.errors import OutageError, UserError
from saga_runtime.facts import Signed
from saga_runtime.kafka.clients import Kafka
from saga_runtime.postgres.paging import children
from saga_runtime.protocol.history import LoggedStep, logged_steps
from saga_runtime.settings import Environment
from saga_runtime.values import is_saga_id, printable

_MAX_READS = 3
_CHILDREN = """
    SELECT order_id, count(*) OVER () AS total FROM {table} WHERE {children}
    ORDER BY created_at DESC, order_id DESC LIMIT 10
"""


class Trace(BaseModel):
    """It also has the fields that the plan's hooks add."""

    model_config = ConfigDict(extra="allow")

    saga_id: str
    status: str | None = None  # None if the row in the plan's own service cannot be read
    saga: str | None = None
    waiting: Waiting | None = None  # None once the saga has ended
    events: list[TracedEvent] = []
    steps: list[LoggedStep] = Field(default=[], exclude_if=not_)  # under orchestration
    notes: list[str] = []
    children: list[Trace] = Field(default=[], exclude=True)  # such as an order's refunds
    is_child: bool = Field(default=False, exclude=True)
    plan: str = Field(exclude=True)
    noun: str = Field(exclude=True)
    version: int | None = Field(default=None, exclude=True)  # only if its plan has several
    addition: Addition = Field(default=Addition(), exclude=True)

    def statuses_by_step(self) -> dict[tuple[str, str], list[str]]:
        """The log of steps, by service and step."""
        statuses = defaultdict[tuple[str, str], list[str]](list)
        for entry in self.steps:
            statuses[entry["service"], entry["step"]].append(entry["status"])
        return statuses

    def as_json(self) -> dict[str, Any]:
        first = {"saga_id": self.saga_id, "status": self.status, "saga": self.saga}
        version = {"version": self.version} if self.version else {}
        fields = {**first, **version, **self.addition.fields, **self.model_dump()}
        for child in self.children:
            fields.setdefault(f"{child.noun}s", []).append(child.as_json())
        return fields if self.is_child else keyed_for(self.noun, fields)


class NoSuchSagaError(UserError):
    pass


async def trace_order(env: Environment, saga_id: str, plan: str | None = None) -> Trace:
    with closing(Databases(env)) as databases:
        return await tell(env, databases, saga_id, plan=plan)


async def tell(
    env: Environment,
    databases: Databases,
    saga_id: str,
    known: tuple[dict[str, Vitals], str | None] | None = None,
    whole: bool = False,
    plan: str | None = None,
) -> Trace:
    """Any one of the databases, the services or Kafka may be away. `known` saves taking vitals."""
    views = [view_named(env, plan)] if plan else views_in(env)
    for view in await _likely_plans(databases, views, saga_id) if is_saga_id(saga_id) else ():
        for _ in range(_MAX_READS):
            trace, evidence, unreadable = await _read(env, databases, view, saga_id, whole)
            if trace.saga != "RUNNING" or not await _has_moved(databases, evidence):
                break
        if trace.events or evidence.rows:
            break
    else:
        raise NoSuchSagaError(f"there is no {noun_in(env)} {printable(saga_id)}")

    _add_events(evidence, trace.events)
    trace.addition = evidence.hooks.describe(evidence)
    for name, value in trace.addition.fields.items():
        setattr(trace, name, value)
    if evidence.steps and not evidence.route:
        trace.notes.append("This code lacks the version of the plan that the saga began under.")
    if evidence.route and len(evidence.view.plan.versions) > 1:
        trace.version = evidence.route.plan.version
    owed = evidence.debts()
    if trace.saga == "RUNNING" if trace.saga else owed or evidence.deferred:
        services = list(dict.fromkeys([*view.tables, *(debt.service for debt in owed)]))
        vitals, kafka_trouble = known or await take_vitals(env, services)
        trace.waiting = explain(evidence, Surroundings(env, vitals, kafka_trouble, unreadable))
    for child_view, child_id in await _children(env, databases, view, trace):
        trace.children.append(await tell(env, databases, child_id, known, whole, child_view.name))
    return trace


async def _children(
    env: Environment, databases: Databases, view: PlanView, trace: Trace
) -> list[tuple[PlanView, str]]:
    """The latest, oldest first. If its own row could not be read, neither can theirs."""
    found = []
    for its in (v for v in views_in(env) if trace.status and v.plan.parent in view.plan.versions):
        query = _CHILDREN.format(table=its.own_table.name, children=children(its.name))
        rows = await databases.fetch(its.owner, query, trace.saga_id)
        found += [(its, row["order_id"]) for row in reversed(rows)]
        if rows and (older := rows[0]["total"] - len(rows)):
            example = its.plan.child_id(printable(trace.saga_id), "ID")
            trace.notes.append(f"{older:,} older {its.noun}s are not shown: trace {example}.")
    return found


async def _likely_plans(
    databases: Databases, views: Sequence[PlanView], saga_id: str
) -> Sequence[PlanView]:
    """The one whose services have rows of the saga, or else all."""
    views = [view for view in views if not view.plan.parent or view.key_for(saga_id) != saga_id]
    if len(views) == 1:
        return views
    found = [v for v in views if (await gather_evidence(databases, v, [saga_id]))[0][0].rows]
    if len(found) > 1:
        names = " and ".join(view.name for view in found)
        raise UserError(f"{names} each have a saga {printable(saga_id)}: choose with --plan")
    return found or views


async def _read(
    env: Environment, databases: Databases, view: PlanView, saga_id: str, whole: bool
) -> tuple[Trace, Evidence, dict[str, str]]:
    [evidence], unreadable = await gather_evidence(databases, view, [saga_id])
    notes = list(dict.fromkeys(unreadable.values()))
    trace = Trace(saga_id=saga_id, plan=view.name, noun=view.noun, notes=notes)
    trace.is_child = bool(view.plan.parent)
    if row := evidence.own_row:
        trace.status, trace.saga = row["status"], row["saga"]
        trace.steps = logged_steps(row["history"] or ())
    elif view.owner not in unreadable:
        trace.notes.append(f"The {view.owner} service has no such {view.noun}.")
    deployment = await _deployment(databases, [s for s in view.tables if s not in unreadable])
    span = replace(_span(evidence, unreadable), deployment=deployment)
    span = replace(span, opening=view.plan.opening.__name__, key=view.key_for(saga_id))
    try:
        if whole:
            span = replace(span, end=None, only_recent=False)
            found = await find_records(Kafka(env), saga_id, span)
        else:
            found = await _follow_footprints(Kafka(env), databases, evidence, span)
        others = {name for other in views_in(env) if other is not view for name in other.kinds}
        _add_records(trace, found, evidence, others - view.kinds.keys())
    except OutageError as outage:
        if not evidence.rows:
            raise
        trace.notes.append(f"Its events cannot be read: {outage}")
    return trace, evidence, unreadable


async def _deployment(databases: Databases, services: Sequence[str]) -> str | None:
    for service in services:
        with suppress(OutageError):
            [(deployment,)] = await databases.fetch(service, "SELECT id FROM saga_deployment")
            return str(deployment)
    return None


async def _has_moved(databases: Databases, evidence: Evidence) -> bool:
    """The topic is read after the saga's row, and would then contradict it."""
    view, read_at = evidence.view, evidence.own_row["updated_at"]
    changed = f"SELECT FROM {view.own_table.name} WHERE order_id = $1 AND updated_at <> $2"
    with suppress(OutageError):
        return bool(await databases.fetch(view.owner, changed, evidence.saga_id, read_at))
    return False


def _span(evidence: Evidence, unreadable: Collection[str]) -> Span:
    if row := evidence.own_row:
        # A saga that is stuck has had no event since its rows last changed, or very few.
        changed_at = max(each["updated_at"] for each in evidence.rows.values())
        return Span(row["created_at"], None if evidence.is_running and unreadable else changed_at)
    return Span(only_recent=evidence.view.owner not in unreadable and not evidence.rows)


async def _follow_footprints(
    kafka: Kafka, databases: Databases, evidence: Evidence, span: Span
) -> Found:
    """The short cut counts only if it finds every event that the databases know of."""
    moments, event_ids = await find_footprints(databases, evidence)
    if moments and not span.end:
        moments.append(datetime.now(UTC))
    found = await find_records(kafka, evidence.saga_id, replace(span, moments=sorted(moments)))
    if found.passed_over and event_ids - found.event_ids:
        return await find_records(kafka, evidence.saga_id, span)
    return found


def _add_records(trace: Trace, found: Found, evidence: Evidence, of_other_plans: set[str]) -> None:
    seen: set[str] = set()
    for record in found.records:
        if (event := traced(record, evidence, seen)).type not in of_other_plans:
            trace.events.append(event)
            seen.add(event.id)
    has_start = found.has(evidence.view.plan.opening.__name__)
    if trace.status and not has_start and (found.records or trace.saga != "RUNNING"):
        trace.notes.append("Some or all of its events have aged out of the topic.")
    proven = {label.rpartition(".")[2] for label in evidence.steps}
    unseen = proven - {event.type for event in trace.events}
    if found.is_blocked:
        trace.notes.append("Reading stopped at a Kafka transaction that is still open.")
    if found.is_cut_short and (unseen or trace.saga in (None, "RUNNING")):
        trace.notes.append(f"Reading stopped {RECORDS_PAST_END:,} records after its last change.")
    if found.passed_over:
        trace.notes.append(
            f"{found.passed_over:,} records, from times when it stood still, were not read."
            " `saga trace --whole` looks for duplicates and other services' events among them."
        )


def _add_events(evidence: Evidence, events: list[TracedEvent]) -> None:
    """The topic has the exact times, and stands in for a database that is away."""
    view = evidence.view
    for event in reversed(events):
        data, kind = event.data or {}, view.kinds.get(event.type)
        signer = f"{data.get('participant')}." if kind and issubclass(kind, Signed) else ""
        evidence.steps[signer + event.type] = event.time
        if event.type == view.plan.opening.__name__:
            evidence.opening = data
    if not evidence.rows:
        terms = next(filter(None, ((e.data or {}).get("saga_terms") for e in events)), None)
        evidence.route = view.own_table.route(terms and json.dumps(terms))
    # An outbox row lingers for a moment after the broker has taken it.
    sent = {event.id for event in events}
    for rows in evidence.unsent.values():
        rows[:] = [row for row in rows if row["event_id"] not in sent]
