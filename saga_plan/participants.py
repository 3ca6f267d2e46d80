"""Finds a participant by name or by import path."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from saga_runtime.errors import UserError
from saga_runtime.rulebook import Rulebook
from saga_runtime.settings import SERVICES


@dataclass(frozen=True)
class Package:
    """It holds `rules`, `build(env)` and `migrations/`: in itself, or in `rules` and `service`."""

    path: str
    rules: Rulebook[Any]

    @property
    def name(self) -> str:
        return self.rules.service

    @property
    def folder(self) -> Path:
        return Path(next(iter(import_module(self.path).__path__)))

    @property
    def build(self) -> Any:
        return _member(self.path, "service", "build")


def find(wanted: str) -> Package:
    path = f"{wanted}_svc" if wanted in SERVICES else wanted
    if str(Path.cwd()) not in sys.path and wanted not in SERVICES:
        sys.path.append(str(Path.cwd()))
    try:
        exists = re.fullmatch(r"\w+(\.\w+)*", path) and find_spec(path)
    except ModuleNotFoundError:
        exists = None
    if not exists or not exists.submodule_search_locations:
        raise UserError(
            f"{wanted!r} is not one of {', '.join(SERVICES)}, nor a package that can be"
            " imported from this folder"
        )
    rules = _member(path, "rules", "rules")
    if not isinstance(rules, Rulebook):
        raise UserError(f"`rules` in {path} is not a Rulebook")
    if rules.service in SERVICES and path != f"{rules.service}_svc":
        raise UserError(f"{path} cannot take the name of the {rules.service} service")
    return Package(path, rules)


def find_all(wanted: Iterable[str]) -> list[Package]:
    found: dict[str, Package] = {}
    for package in map(find, wanted):
        if (first := found.setdefault(package.name, package)).path != package.path:
            raise UserError(f"{first.path} and {package.path} are both named {package.name}")
    return list(found.values())


def rulebooks(extra: Iterable[str] = ()) -> list[Rulebook[Any]]:
    """The four services', then those of `extra`."""
    return [package.rules for package in find_all([*SERVICES, *extra])]


def _member(path: str, module: str, name: str) -> Any:
    home = f"{path}.{module}" if find_spec(f"{path}.{module}") else path
    if (member := getattr(import_module(home), name, None)) is None:
        raise UserError(f"{home} has no `{name}`")
    return member
