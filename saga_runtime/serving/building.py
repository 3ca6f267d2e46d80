"""Builds one service of the app, with a table and a writer for each plan that names it."""

from collections.abc import Mapping
from typing import Any

from saga_runtime.app import load_app
from saga_runtime.calls import Provider
from saga_runtime.decision import Call, CallContext
from saga_runtime.participant import Participant
from saga_runtime.postgres.store import Counters
from saga_runtime.postgres.tables import SAGA_COUNTERS
from saga_runtime.protocol.base import Member
from saga_runtime.protocol.owner import Owner
from saga_runtime.protocol.part import Part
from saga_runtime.serving.directions import add_directions
from saga_runtime.serving.erasing import Erasable, Eraser, erasure_routes
from saga_runtime.serving.sagas import add_saga_routes
from saga_runtime.serving.signals import add_signal_route
from saga_runtime.settings import Environment
from saga_runtime.web.operating import Resolving


def build_service(
    env: Environment,
    name: str,
    *,
    counters: Mapping[str, Counters] | None = None,
    providers: Mapping[str, Provider[Any]] | None = None,
    erasable: Erasable | None = None,
    resolving: type[Resolving] = Resolving,
) -> Participant[Any]:
    """A service with a table of its own shape gives the options, and adds its own routes.

    `counters` and `providers` are by the name of the plan, and replace the standard ones.
    """

    def lane_of(member: Member[Any]) -> dict[str, Any]:
        plan, has_own = member.plan, isinstance(member, Owner) or type(member).table
        return {
            "plan": plan,
            "counters": (counters or {}).get(plan.name, None if has_own else SAGA_COUNTERS),
            "provider": (providers or {}).get(plan.name) or _handlers_of(member),
        }

    app = load_app(env)
    first, *others = members = app.members(name)
    service = Participant(
        env, first.rules, first.table, start="beginning", resolving=resolving, **lane_of(first)
    )
    for member in others:
        service.add_rules(member.rules, member.table, **lane_of(member))
    erasers = []
    for member in members:
        own = erasable if erasable and type(member).table and member is first else Erasable()
        erasers.append(Eraser(service.database, member, own))
        if isinstance(member, Part):
            add_signal_route(service, member)
        if isinstance(member, Owner):
            service.webhooks.declare_endings(member.plan)
        if isinstance(member, Owner) and not type(member).table:
            add_saga_routes(env, service, member)
    service.add_admin_routes(erasure_routes(erasers))
    add_directions(service, app.plans)
    return service


def _handlers_of(member: Member[Any]) -> Provider[Any] | None:
    rules = member.rules

    async def perform(call: Call, row: Any, context: CallContext) -> object:
        if call.in_transaction:  # the code before this one made it as a provider call
            raise TypeError(f"the handler of {type(call).__name__} no longer takes a CallContext")
        assert rules.perform
        return await rules.perform(call, row, context)

    makes_calls = rules.perform and not all(call.in_transaction for call in rules.calls.values())
    return Provider("", perform) if makes_calls else None
