"""Finds and reads scenario files."""

import tomllib
from collections.abc import Sequence
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Annotated

import typer
from pydantic import BaseModel, Field, ValidationError

from saga_lab.scenarios.actions import Cancel, Place, Republish, SetStock, Start, Stop
from saga_lab.scenarios.expectations import ExpectCopies, ExpectOrder, ExpectStock
from saga_runtime.errors import UserError

AnyStep = (
    SetStock | Place | Cancel | Stop | Start | Republish | ExpectOrder | ExpectCopies | ExpectStock
)

Wanted = Annotated[
    list[str] | None, typer.Argument(help="Names or TOML files. By default, all that are built in.")
]


class Scenario(BaseModel, extra="forbid"):
    name: str
    title: str
    step: list[Annotated[AnyStep, Field(discriminator="do")]] = Field(min_length=1)

    @property
    def needs_own_stack(self) -> bool:
        return any(step.needs_own_stack for step in self.step)


def load_scenarios(wanted: Sequence[str]) -> list[Scenario]:
    """Each is a built-in scenario's name, or a file. With none, all that are built in."""
    folder = files(__package__) / "builtin"
    builtin = {
        file.name.removesuffix(".toml").partition("-")[2]: file
        for file in sorted(folder.iterdir(), key=lambda file: file.name)
    }
    for name in wanted:
        if name not in builtin and not Path(name).is_file():
            raise UserError(f"{name} is neither a file nor one of: {', '.join(builtin)}")
    return [_load(name, builtin.get(name) or Path(name)) for name in wanted or builtin]


def _load(name: str, file: Traversable) -> Scenario:
    try:
        content = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        return Scenario.model_validate({"name": name} | content)
    except ValidationError as error:
        faults = [f"{name}: {_place(fault['loc'])}: {fault['msg']}" for fault in error.errors()]
        raise UserError("\n".join(faults)) from None
    except (OSError, ValueError) as error:
        raise UserError(f"{name} cannot be read as UTF-8 TOML: {error}") from None


def _place(location: tuple[int | str, ...]) -> str:
    return " ".join(str(part + 1) if isinstance(part, int) else part for part in location)
