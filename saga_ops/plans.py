"""An app's plans as the tools see them: where each service keeps its rows, and what a row says."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from saga_runtime.app import App, load_app
from saga_runtime.errors import HeldBackError, UserError
from saga_runtime.facts import Fact, Terms, parent_id_in
from saga_runtime.protocol.base import Member, Turn
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.position import Positions
from saga_runtime.protocol.route import Leg, Route, Routes
from saga_runtime.protocol.rows import Phase
from saga_runtime.settings import Environment

Record = Any  # a row, read by column name

# What `Table.standing` needs. It has the labels of a row's facts, as a fact may be big.
STANDING = r"""status, terms, unwinding IS NOT NULL AS is_unwinding,
    (SELECT string_agg(label, E'\n') FROM jsonb_object_keys(facts) label) AS labels"""
_CACHED = 4096


class Standing(NamedTuple):
    """What one row says, in its plan's terms. Only a participant has a leg and a phase."""

    route: Route | None = None  # None if this code lacks the saga's version
    published: tuple[str, ...] = ()  # the labels of the facts that the row proves
    leg: Leg | None = None
    phase: Phase | None = None
    is_closed: bool = False  # it holds nothing that it can give back, and never will
    is_abandoning: bool = False


NO_ROW = Standing(phase=Phase.NEW)


class Table:
    """One service's rows of one plan."""

    def __init__(self, member: Member[Any], routes: Routes) -> None:
        self.name = member.table
        self._member, self._routes = member, routes
        self._parse = TypeAdapter(member.row_type).validate_json
        # Millions of rows have only a few standings among them.
        self._standing = lru_cache(_CACHED)(self._work_out)
        self.route = lru_cache(_CACHED)(self._find_route)

    def standing(self, row: Record) -> Standing:
        if row is None:
            return NO_ROW
        outline = row["status"], row["terms"], row["is_unwinding"], row["labels"]
        return self._standing(*outline, tuple(row.get("history") or ()))

    def _find_route(self, terms: str | None) -> Route | None:
        with suppress(HeldBackError, ValidationError):
            return self._routes.of(Terms.model_validate_json(terms) if terms else None)
        return None

    def _work_out(
        self,
        status: str,
        terms: str | None,
        is_unwinding: bool,
        labels: str | None,
        history: tuple[str, ...],
    ) -> Standing:
        member, route = self._member, self.route(terms)
        outline = {
            "order_id": "",
            "status": status,
            "terms": terms and json.loads(terms),
            "unwinding": {"reason": ""} if is_unwinding else None,
            "facts": dict.fromkeys(labels.split("\n"), "") if labels else None,
            "history": history,
        }
        with suppress(HeldBackError, ValidationError, KeyError):  # a version or status unknown here
            row = self._parse(json.dumps(outline))
            published = tuple(member.published(row))
            if not (route and isinstance(member, Positions)):
                return Standing(route, published)
            is_closed = member.is_closed(Turn(row, route, None, {}))
            leg, phase = member.position(row, route)
            return Standing(route, published, leg, phase, is_closed, member.is_abandoning(row))
        return Standing(route)


class Hooks:
    """A plan's additions to a tool. A subclass named `Hooks` goes in the module `<app>.<tool>`."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan


class PlanView:
    def __init__(self, app: App, plan: Plan) -> None:
        members = {service: app.outline(plan, service) for service in plan.services}
        self.plan, self.name, self.routes = plan, plan.name, Routes(plan)
        self.owner = plan.owner
        self.noun: str = getattr(members[plan.owner], "noun", "saga")
        self.tables = {name: Table(member, self.routes) for name, member in members.items()}
        self.own_table = self.tables[plan.owner]
        kinds = plan.event_types()
        kinds += (k for m in members.values() for k in m.rules.rules if issubclass(k, Fact))
        self.kinds = {kind.__name__: kind for kind in reversed(kinds)}  # the newest of each name
        self._app = app

    def key_for(self, saga_id: str) -> str:
        """On the topic, and in an outbox."""
        return parent_id_in(saga_id, self.name) if self.plan.parent else saga_id

    def hooks[H: Hooks](self, tool: str, default: type[H]) -> H:
        own = getattr(self._app.tool(self.plan, tool), "Hooks", default)
        if not (isinstance(own, type) and issubclass(own, default)):
            wanted = f"{default.__module__}.{default.__name__}"
            raise UserError(f"`Hooks` in {self.name}'s `{tool}` module must subclass {wanted}")
        return own(self.plan)


def views_in(env: Environment) -> Sequence[PlanView]:
    return _views(load_app(env))


@cache
def _views(app: App) -> Sequence[PlanView]:
    return tuple(PlanView(app, plan) for plan in app.plans)


def view_named(env: Environment, name: str) -> PlanView:
    views = {view.name: view for view in views_in(env)}
    if name not in views:
        raise UserError(f"there is no plan {name!r}: choose from {', '.join(views)}")
    return views[name]


def noun_in(env: Environment) -> str:
    """What the app calls a saga: the checkout says "order"."""
    nouns = {view.noun for view in views_in(env) if not view.plan.parent}
    return nouns.pop() if len(nouns) == 1 else "saga"


def keyed_for(noun: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """JSON with the app's own word in its keys, such as `order_id` for `saga_id`."""
    own = {"saga_id": f"{noun}_id", "sagas": f"{noun}s", "overdue_sagas": f"overdue_{noun}s"}
    return {own.get(name, name): value for name, value in fields.items()}
