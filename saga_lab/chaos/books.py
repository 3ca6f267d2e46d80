"""Holds the services' rows against what clients heard, and against what took effect."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from saga_ops.audit.checks import Findings
from saga_ops.audit.report import Report
from saga_runtime import Plan
from saga_runtime.app import App
from saga_runtime.engine.stored import parse_state
from saga_runtime.postgres.database import Database
from saga_runtime.protocol.base import Member
from saga_runtime.protocol.handlers import Kind
from saga_runtime.protocol.route import Route
from saga_runtime.protocol.rows import Saga, SagaRow
from saga_runtime.settings import Environment

Effects = Mapping[str, Counter[str]]  # how often each step and undo took effect, by saga


def facts_by(kind: Kind, app: App, plan: Plan, service: str) -> set[str]:
    """The names of the service's facts whose handlers are of this kind."""
    app.member(plan, service)  # which imports the handlers
    steps = (step for step in plan.steps if step.service == service)
    facts = (fact for step in steps for fact in (step.fact, step.undone) if fact)
    return {f.__name__ for f in facts if (handler := plan.handler_for(f)) and handler.kind is kind}


async def prepare_books(env: Environment, app: App) -> None:
    """Makes the table in which the launcher notes each SQL handler that commits."""
    for service in app.services:
        async with Database(env, service).session() as connection:
            await connection.execute("CREATE TABLE chaos_effects (saga_id text, fact text)")


async def read_effects(env: Environment, app: App, of_calls: Effects) -> Effects:
    effects = defaultdict(Counter, {saga_id: seen.copy() for saga_id, seen in of_calls.items()})
    for service in app.services:
        async with Database(env, service).session() as connection:
            for saga_id, fact in await connection.fetch("TABLE chaos_effects"):
                effects[saga_id][fact] += 1
    return effects


async def check_plan(
    env: Environment,
    app: App,
    plan: Plan,
    heard: Mapping[str, set[str]] | None,
    effects: Effects,
    report: Report,
) -> None:
    """`heard` is None if the plan has clients of its own, and then it checks what they heard."""
    owner = app.member(plan, plan.owner)
    sagas: dict[str, SagaRow] = await _rows(env, owner)
    if heard is not None:
        for saga_id in sorted(sagas.keys() | heard.keys()):
            report.record(saga_id, against_client(sagas.get(saga_id), heard.get(saga_id)))
    for service in plan.services[1:]:
        counted = facts_by(Kind.CALL, app, plan, service) | facts_by(Kind.SQL, app, plan, service)
        if not counted:
            continue
        member = app.member(plan, service)
        rows = await _rows(env, member)
        for saga_id, saga in sagas.items():
            if saga.is_open:
                continue
            # A signal or a plain function leaves no trace but in its service's row.
            claimed = member.published(rows[saga_id]) if saga_id in rows else []
            seen = Counter(name for name in claimed if name not in counted)
            seen += Counter({name: effects.get(saga_id, Counter())[name] for name in counted})
            route = owner.routes.of(saga.terms)
            report.record(saga_id, against_effects(saga.saga, route, service, seen, counted))


def against_client(saga: SagaRow | None, heard: set[str] | None) -> Findings:
    if not saga:
        yield "lost", "it was accepted, and the plan's service has no such saga"
    elif heard is None:
        yield "unknown_saga", "no client started it"
    elif saga.is_open:
        yield "stuck", f"it is {saga.status}, and it never ended"
    elif others := heard - {saga.saga}:
        yield "verdict_changed", f"a client was told {min(others)}, and it is {saga.saga}"


def against_effects(
    ending: Saga, route: Route, service: str, seen: Counter[str], counted: set[str]
) -> Findings:
    """A completed saga did each step once. A failed one undid, once, each step that it did."""
    legs, due = route.legs_of.get(service, []), Counter[str]()
    if ending is Saga.COMPLETED:
        due.update(leg.name for leg in legs)
    else:
        done = [leg for leg in legs if seen[leg.name] and not (leg.is_final or leg.is_after_pivot)]
        due.update(leg.name for leg in done)
        standing = done[-1] if done else None
        while standing:
            if undo := standing.step.undone:
                due[undo.__name__] += 1
            standing = standing.undone_next
    for name in sorted(counted):
        if seen[name] != due[name]:
            kind = "missing_effect" if seen[name] < due[name] else "extra_effect"
            yield (
                kind,
                f"it is {ending}, and {name} took effect {seen[name]} times, not {due[name]}",
            )


async def _rows(env: Environment, member: Member[Any]) -> dict[str, Any]:
    query = f"SELECT order_id, row_to_json(t)::text FROM {member.table} t"
    async with Database(env, member.service).session() as connection, connection.transaction():
        rows = connection.cursor(query, prefetch=1000)
        return {saga_id: parse_state(member.rules, row) async for saga_id, row in rows}
