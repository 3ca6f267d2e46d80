"""An app is a module with plans in it. Every command works on one."""

import re
import sys
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from saga_runtime.errors import PlanError, UserError
from saga_runtime.protocol.base import Member
from saga_runtime.protocol.owner import Owner
from saga_runtime.protocol.part import Part
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.position import Positions
from saga_runtime.settings import Environment, setting

DEFAULT_APP = "checkout"


@dataclass(frozen=True)
class App:
    module: str
    plans: tuple[Plan, ...]  # the latest version of each

    @property
    def services(self) -> list[str]:
        return list(dict.fromkeys(service for plan in self.plans for service in plan.services))

    @property
    def main_plans(self) -> list[Plan]:
        """Those that clients start out of the blue: all but the children."""
        return [plan for plan in self.plans if not plan.parent]

    def package_of(self, plan: Plan, service: str) -> str | None:
        """The module with this service's handlers, unless they are in the app's own."""
        beside = (f"{module}.{service}" for module in self.homes_of(plan))
        return plan.packages.get(service) or next(filter(is_importable, beside), None)

    def homes_of(self, plan: Plan) -> list[str]:
        """The app's module, and any other that declares a version of the plan."""
        others = (version.module for version in plan.versions if version.module in sys.modules)
        return list(dict.fromkeys([self.module, *others]))

    def member(self, plan: Plan, service: str) -> Member[Any]:
        """One service's share of a plan. It imports that service's handlers, and no others."""
        return _member(self, plan, service)

    def members(self, service: str) -> list[Member[Any]]:
        return [self.member(plan, service) for plan in self.plans if service in plan.services]

    def outline(self, plan: Plan, service: str) -> Member[Any]:
        """Enough to read the service's rows, on a machine that lacks its handlers."""
        if service == plan.owner or any(
            v.is_implied and service in v.services for v in plan.versions
        ):
            return self.member(plan, service)
        return Positions(plan, service)

    def tool(self, plan: Plan, name: str) -> ModuleType | None:
        """The plan's own addition to a command, such as `audit`, if it has one."""
        homes = [plan.tools] if plan.tools else self.homes_of(plan)
        path = next(filter(is_importable, (f"{home}.{name}" for home in homes)), None)
        return import_module(path) if path and name not in plan.services else None


def load_app(env: Environment) -> App:
    return app_in(setting(env, "SAGA_APP") or DEFAULT_APP)


@cache
def app_in(module: str) -> App:
    if module != DEFAULT_APP:
        import_from_here()
    if not is_importable(module):
        wanted = "no app is named" if module == DEFAULT_APP else f"there is no module {module!r}"
        raise UserError(
            f"{wanted}: give `--app` or SAGA_APP the module that has your plans,"
            " as it would be imported from this folder"
        )
    found = [value for value in vars(import_module(module)).values() if isinstance(value, Plan)]
    found += [child for plan in found for each in plan.versions for child in each.children]
    superseded = {earlier for plan in found for earlier in plan.earlier}
    latest = (plan for plan in dict.fromkeys(found) if plan not in superseded)
    # A service's first plan has its routes' writer, and names its migrations.
    plans = tuple(sorted(latest, key=_rank))
    if not plans:
        raise UserError(f"{module} has no Plan: declare one there, or import one into it")
    _check_together(plans)
    return App(module, plans)


def import_from_here() -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def _rank(plan: Plan) -> tuple[bool, bool]:
    return bool(plan.parent), not any(version.is_implied for version in plan.versions)


def is_importable(module: str) -> bool:
    try:
        return bool(re.fullmatch(r"\w+(\.\w+)*", module) and find_spec(module))
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):  # the app's own import failed
            raise
        return False


def member_of(plan: Plan, service: str) -> Member[Any]:
    """From the handlers that are registered by now."""
    if package := plan.packages.get(service):
        _import_handlers(package)
    own_class = (v.service_classes[service] for v in plan.versions if service in v.service_classes)
    member: Member[Any] = next(own_class, Owner if service == plan.owner else Part)(plan, service)
    return member


@cache
def _member(app: App, plan: Plan, service: str) -> Member[Any]:
    if package := app.package_of(plan, service):
        _import_handlers(package)
    return member_of(plan, service)


def _import_handlers(package: str) -> None:
    if not is_importable(package):
        raise PlanError(f"the handlers' package {package} cannot be imported from here")
    import_module(f"{package}.rules" if is_importable(f"{package}.rules") else package)


def _check_together(plans: tuple[Plan, ...]) -> None:
    names: dict[str, Plan] = {}
    for plan in plans:
        for name in (plan.name, *(kind.__name__ for kind in plan.event_types())):
            if (first := names.setdefault(name, plan)) is not plan:
                raise PlanError(
                    f"two plans, {first.name} and {plan.name}, use the name {name}: rename one,"
                    " or list the older version in the newer one's `earlier`"
                )
