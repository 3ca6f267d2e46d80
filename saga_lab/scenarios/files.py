"""Finds and reads scenario files, or makes scenarios of a plan's examples."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

from pydantic import BaseModel, Field, ValidationError

from saga_lab.examples import example_body, openings
from saga_lab.scenarios.actions import (
    Cancel,
    Republish,
    Signal,
    StartSaga,
    StartService,
    Step,
    Stop,
    SwitchDriver,
)
from saga_lab.scenarios.expectations import ExpectEnd, ExpectSaga
from saga_runtime.app import App, is_importable
from saga_runtime.errors import UserError

_STEPS = (
    StartSaga,
    Signal,
    Cancel,
    Stop,
    StartService,
    SwitchDriver,
    Republish,
    ExpectSaga,
    ExpectEnd,
)


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    step: Sequence[Step]

    @property
    def needs_own_stack(self) -> bool:
        return any(step.needs_own_stack for step in self.step)


class _File(BaseModel, extra="forbid"):
    name: str
    title: str
    step: list[dict[str, Any]] = Field(min_length=1)


def scenario_packages(app: App) -> list[ModuleType]:
    """Each plan's `scenarios`, and the app's. One may be a mere folder of files."""
    found = [app.tool(plan, "scenarios") for plan in app.plans]
    if is_importable(beside := f"{app.module}.scenarios") and "scenarios" not in app.services:
        found.append(import_module(beside))
    return list(dict.fromkeys(filter(None, found)))


def load_scenarios(app: App, wanted: Sequence[str] = ()) -> list[Scenario]:
    """Each of `wanted` is a file, or the name of one of the app's. With none, all of the app's."""
    packages = scenario_packages(app)
    kinds = [*(kind for package in packages for kind in getattr(package, "STEPS", ())), *_STEPS]
    folders = [Path(path) for package in packages for path in getattr(package, "__path__", ())]
    known: dict[str, Path | Scenario] = {}
    for file in (file for folder in folders for file in sorted(folder.glob("*.toml"))):
        name = re.sub(r"^\d+-", "", file.stem)
        if known.setdefault(name, file) != file:
            raise UserError(f"{known[name]} and {file} are both named {name}: rename one")
    known = known or {scenario.name: scenario for scenario in _from_examples(app)}
    for name in wanted:
        if name not in known and not Path(name).is_file():
            raise UserError(f"{name} is neither a file nor one of: {', '.join(known)}")
    sources = [(name, known.get(name) or Path(name)) for name in wanted or known]
    return [
        source if isinstance(source, Scenario) else _load(name, source, kinds, app)
        for name, source in sources
    ]


def _from_examples(app: App) -> Iterator[Scenario]:
    """Nothing says how an example should end, so each is only expected to."""
    for plan in app.main_plans:
        for number, opening in enumerate(openings(plan), start=1):
            name, terms = f"{plan.name}-example-{number}", plan.terms_for(opening)
            skipped = terms.skipped if terms else ()
            signals = [
                Signal(do="signal", saga_id=name, fact=step.name, unless_too_late=True)
                for step in plan.steps
                if step.signal and step.name not in skipped
            ]
            start = StartSaga(
                do="start", saga_id=name, plan=plan.name, fields=example_body(opening)
            )
            steps = [start, *signals, ExpectEnd(do="expect_end", saga_id=name)]
            yield Scenario(name, f"Example {number} of {plan.name} runs to its end", steps)


def _load(name: str, file: Path, kinds: Sequence[type[Step]], app: App) -> Scenario:
    place = name
    try:
        read = _File.model_validate({"name": name} | tomllib.loads(file.read_text("utf-8-sig")))
        steps = []
        for number, fields in enumerate(read.step, start=1):
            place = f"{name}: step {number}"
            kind = _kind_of(fields, kinds, place)
            place += f" {fields['do']}"
            steps.append(kind.model_validate(fields, context={"app": app}))
    except ValidationError as error:
        faults = (f"{_within(place, fault['loc'])}: {fault['msg']}" for fault in error.errors())
        raise UserError("\n".join(faults)) from None
    except (OSError, ValueError) as error:
        raise UserError(f"{name} cannot be read as UTF-8 TOML: {error}") from None
    return Scenario(read.name, read.title, steps)


def _kind_of(fields: dict[str, Any], kinds: Sequence[type[Step]], place: str) -> type[Step]:
    """Kinds may share a name, as a saga's `start` and a service's do. The fields decide."""
    names = {kind: get_args(kind.model_fields["do"].annotation) for kind in kinds}
    if not (named := [kind for kind in kinds if fields.get("do") in names[kind]]):
        choices = ", ".join(sorted({name for each in names.values() for name in each}))
        raise UserError(f"{place}: `do` must be one of: {choices}")
    return max(named, key=lambda kind: len(kind.model_fields.keys() & fields.keys()))


def _within(place: str, location: tuple[int | str, ...]) -> str:
    parts = (str(part + 1) if isinstance(part, int) else part for part in location)
    return " ".join([place, *parts])
