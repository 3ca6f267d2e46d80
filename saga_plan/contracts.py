"""Holds today's events against the committed schemas, and against each release's sample events."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

import events
from events.registry import EVENT_TYPES
from saga_plan.compatibility import differences
from saga_plan.declared import Books, own_events, readers
from saga_plan.participants import Package
from saga_runtime.errors import UserError
from saga_runtime.facts import Fact
from saga_runtime.settings import SERVICES

FOLDER = Path(events.__file__).parent / "released"
Types = Mapping[str, type[Fact]]


class Finding(NamedTuple):
    text: str
    breaks: bool


class Contracts(NamedTuple):
    """Some events, and the folder where their schemas are committed."""

    folder: Path
    types: Types
    owner: str | None = None  # a participant's import path

    @property
    def file(self) -> Path:
        return self.folder / "schemas.json"


BUILT_IN = Contracts(FOLDER, EVENT_TYPES)


def of_participants(packages: Iterable[Package]) -> list[Contracts]:
    """For each that has events of its own, or had when it last committed them."""
    found = (
        Contracts(package.folder / "released", own_events([package.rules]), package.path)
        for package in packages
        if package.name not in SERVICES
    )
    return [contracts for contracts in found if contracts.types or contracts.file.exists()]


def check(books: Books, folder: Path = FOLDER, types: Types = EVENT_TYPES) -> list[Finding]:
    return [*_against_schemas(books, folder, types), *_against_samples(books, folder, types)]


def record(books: Books, folder: Path = FOLDER, types: Types = EVENT_TYPES) -> None:
    """Commits today's schemas. It makes the readers so far the ones to name later on."""
    contracts = {
        name: {"readers": readers(books, event), "schema": event.model_json_schema()}
        for name, event in types.items()
    }
    folder.mkdir(exist_ok=True)
    (folder / "schemas.json").write_text(json.dumps(contracts, indent=1) + "\n", encoding="utf-8")


def _against_schemas(books: Books, folder: Path, types: Types) -> Iterator[Finding]:
    try:
        committed = json.loads((folder / "schemas.json").read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"the committed schemas cannot be read: {error}") from None
    for name in types.keys() - committed.keys():
        yield Finding(f"{name} is a new event", breaks=False)
    for name, contract in committed.items():
        victims = _victims(books, name, contract["readers"])
        if name not in types:
            yield Finding(f"{name} is removed or renamed{victims}", breaks=True)
            continue
        for path, what, breaks in differences(contract["schema"], types[name].model_json_schema()):
            yield Finding(f"{name}.{path} {what}{victims if breaks else ''}", breaks)


def _against_samples(books: Books, folder: Path, types: Types) -> Iterator[Finding]:
    for file in sorted(folder.glob("*.jsonl")):
        for number, line in enumerate(file.read_bytes().splitlines(), start=1):
            name, data = json.loads(line).values()
            try:
                read = types[name].model_validate_json(json.dumps(data))
            except (KeyError, ValidationError):
                fault = "can no longer be read"
            else:
                if read.model_dump(mode="json", exclude_unset=True) == data:
                    continue
                fault = "is no longer read whole"
            where = f"{file.name} line {number}"
            yield Finding(f"the stored {name} in {where} {fault}{_victims(books, name, [])}", True)


def _victims(books: Books, name: str, known_readers: list[str]) -> str:
    now = [book.service for book in books if name in book.events]
    if names := list(dict.fromkeys([*known_readers, *now])):
        return f": it would break {', '.join(names)}"
    return ": it would break outside readers"
