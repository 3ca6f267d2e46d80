"""What the test kit and the verifier need to know of a plan."""

import os
import sys
from typing import Any

from saga_runtime.app import App, load_app
from saga_runtime.decision import Call
from saga_runtime.errors import UserError
from saga_runtime.facts import Fact
from saga_runtime.protocol.base import Member
from saga_runtime.protocol.plan import Plan


def app_of(plan: Plan) -> App:
    """Its home is the package that holds it, where its services' handlers may have modules."""
    modules = ((name, getattr(module, "__dict__", {})) for name, module in [*sys.modules.items()])
    homes = (
        name
        for name, names in modules
        if "__path__" in names and any(value is plan for value in names.values())
    )
    return App(min(homes, key=len, default=plan.opening.__module__), (plan,))


def default_plan() -> Plan:
    app = load_app(os.environ)
    if len(app.main_plans) > 1:
        raise UserError(f"{app.module} has several plans: give `Saga` the one to run")
    return app.main_plans[0]


def call_of(member: Member[Any], kind: type[Fact]) -> type[Call] | None:
    """The call that leads to this fact, unless a plain handler or a signal does."""
    own: dict[type[Fact], type[Call]] = getattr(member, "own_calls", {})
    return own.get(kind) or member.rules.calls.get(kind.__name__)


def with_id(opening: Fact, saga_id: str = "A") -> Fact:
    return opening if opening.saga_id else opening.model_copy(update={"saga_id": saga_id})
