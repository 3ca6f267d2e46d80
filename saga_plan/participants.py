"""Finds a service of the app by name, or a participant with hand-written rules by import path."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from saga_runtime.app import App, is_importable, load_app
from saga_runtime.errors import UserError
from saga_runtime.rulebook import Rulebook
from saga_runtime.settings import Environment, read_environment

if TYPE_CHECKING:
    from saga_runtime.participant import Participant
    from saga_runtime.postgres.schema import Migrations

Build = Callable[[Environment], "Participant[Any]"]


@dataclass(frozen=True)
class Service:
    """One that the app's plans name. Its handlers are checked only once its rules are needed.

    What it needs only to run is imported late, so that `saga verify` and the test kit start fast.
    """

    app: App
    name: str

    @property
    def path(self) -> str:
        """The module with its handlers."""
        plans = (plan for plan in self.app.plans if self.name in plan.services)
        packages = (self.app.package_of(plan, self.name) for plan in plans)
        return next(filter(None, packages), self.app.module)

    @property
    def rulebooks(self) -> list[Rulebook[Any]]:
        """One for each plan that names it."""
        return [member.rules for member in self.app.members(self.name)]

    @property
    def rules(self) -> Rulebook[Any]:
        return self.rulebooks[0]

    @property
    def migrations(self) -> Migrations:
        from saga_runtime.serving.migrations import migrations_of

        return migrations_of(self.app, self.name)

    @property
    def build(self) -> Build:
        """Its package may wire it with a `service.build` of its own, as to add routes."""
        from saga_runtime.serving.building import build_service

        wiring = f"{self.path}.service"
        has_own = self.path != self.app.module and is_importable(wiring)
        own: Build | None = getattr(import_module(wiring), "build", None) if has_own else None
        return own or partial(build_service, name=self.name)


@dataclass(frozen=True)
class Package:
    """It holds `rules`, `build(env)` and `migrations/`: in itself, or in `rules` and `service`."""

    path: str
    rules: Rulebook[Any]

    @property
    def name(self) -> str:
        return self.rules.service

    @property
    def rulebooks(self) -> list[Rulebook[Any]]:
        return [self.rules]

    @property
    def folder(self) -> Path:
        return Path(next(iter(import_module(self.path).__path__)))

    @property
    def migrations(self) -> Migrations:
        from saga_runtime.postgres.schema import Migrations

        return Migrations.of_package(self.path)

    @property
    def build(self) -> Build:
        build: Build = _attribute(self.path, "service", "build")
        return build


def find(wanted: str, env: Environment | None = None) -> Service | Package:
    """`env` names the app. By default it is this process's settings."""
    app = load_app(read_environment() if env is None else env)
    if wanted in app.services:
        return Service(app, wanted)
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    if not is_importable(wanted) or not hasattr(import_module(wanted), "__path__"):
        raise UserError(
            f"{wanted!r} is not one of {', '.join(app.services)}, nor a package that can be"
            " imported from this folder"
        )
    rules = _attribute(wanted, "rules", "rules")
    if not isinstance(rules, Rulebook):
        raise UserError(f"`rules` in {wanted} is not a Rulebook")
    if rules.service not in app.services:
        return Package(wanted, rules)
    if (service := Service(app, rules.service)).path != wanted:
        raise UserError(f"{wanted} cannot take the name of the {rules.service} service")
    return service


def find_all(wanted: Iterable[str], env: Environment | None = None) -> list[Service | Package]:
    found: dict[str, Service | Package] = {}
    for each in (find(name, env) for name in wanted):
        if (first := found.setdefault(each.name, each)) != each:
            raise UserError(f"{first.path} and {each.path} are both named {each.name}")
    return list(found.values())


def rulebooks(extra: Iterable[str] = (), env: Environment | None = None) -> list[Rulebook[Any]]:
    """Those of the app's services, then those of `extra`."""
    services = load_app(read_environment() if env is None else env).services
    return [rules for each in find_all([*services, *extra], env) for rules in each.rulebooks]


def _attribute(path: str, module: str, name: str) -> Any:
    home = f"{path}.{module}" if is_importable(f"{path}.{module}") else path
    if (member := getattr(import_module(home), name, None)) is None:
        raise UserError(f"{home} has no `{name}`")
    return member
