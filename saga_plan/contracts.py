"""Holds facts and plans against what was committed in `released/`, beside their code."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from saga_plan import versions
from saga_plan.compatibility import Finding, differences
from saga_plan.declared import Books, facts_of, readers
from saga_plan.participants import Package
from saga_runtime.app import App
from saga_runtime.errors import UserError
from saga_runtime.facts import Fact
from saga_runtime.masking import secret_paths
from saga_runtime.protocol.plan import Plan

Types = Mapping[str, type[Fact]]


class Contracts(NamedTuple):
    """Some facts and versions of plans, and the folder where they are committed."""

    folder: Path
    types: Types
    plans: tuple[Plan, ...] = ()
    participant: str | None = None  # the import path of the hand-written one that owns them

    @property
    def schemas_file(self) -> Path:
        return self.folder / "schemas.json"

    @property
    def plans_file(self) -> Path:
        return self.folder / "plans.json"

    @property
    def files(self) -> list[Path]:
        return [self.schemas_file, *[self.plans_file] * bool(self.plans)]


def built_in(app: App) -> list[Contracts]:
    """Those of a plan that came in a package, as the checkout does, which the app may extend."""
    hooks = filter(None, (app.tool(plan, "built_in_contracts") for plan in app.plans))
    return [hook.CONTRACTS for hook in dict.fromkeys(hooks)]


def of_app(app: App) -> list[Contracts]:
    """The app's own facts and plans, if it has any."""
    inherited = [plan for each in built_in(app) for plan in each.plans]
    plans = tuple(v for plan in app.plans for v in plan.versions if v not in inherited)
    types = _without(built_in(app), (kind for plan in plans for kind in plan.fact_types()))
    module = import_module(app.module)
    assert module.__file__  # it has plans, so it is no mere folder
    return [Contracts(Path(module.__file__).parent / "released", types, plans)] * bool(plans)


def of_participants(app: App, packages: Iterable[Package]) -> list[Contracts]:
    """For each that has events of its own, or had when it last committed them."""
    others = [*built_in(app), *of_app(app)]
    found = (
        Contracts(each.folder / "released", _without(others, facts_of([each.rules])), (), each.path)
        for each in packages
    )
    return [each for each in found if each.types or each.schemas_file.exists()]


def check(books: Books, contracts: Contracts) -> list[Finding]:
    """Against whichever of its files exist."""
    findings: list[Finding] = []
    retired: Collection[str] = ()
    if contracts.plans_file.exists():
        committed = _read(contracts.plans_file)
        findings += versions.changes(committed, contracts.plans)
        retired = versions.dropped_facts(committed, contracts.plans) - contracts.types.keys()
    if contracts.schemas_file.exists():
        findings += _against_schemas(books, contracts, retired)
    return [*findings, *_against_samples(books, contracts, retired)]


def record(books: Books, contracts: Contracts) -> None:
    """Writes its files. The readers so far become the ones to name if a later change breaks."""
    schemas = {
        name: {
            "readers": readers(books, kind),
            "secrets": secret_paths(kind),
            "schema": kind.model_json_schema(),
        }
        for name, kind in contracts.types.items()
    }
    contracts.folder.mkdir(exist_ok=True)
    contents = schemas, versions.described(contracts.plans)
    for file, content in zip(contracts.files, contents, strict=False):
        file.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def _without(others: list[Contracts], kinds: Iterable[type[Fact]]) -> Types:
    taken = {kind for each in others for kind in each.types.values()}
    return {kind.__name__: kind for kind in kinds if kind not in taken}


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{file} cannot be read: {error}") from None


def _against_schemas(
    books: Books, contracts: Contracts, retired: Collection[str]
) -> Iterator[Finding]:
    committed, types = _read(contracts.schemas_file), contracts.types
    for name in (name for name in types if name not in committed):
        yield Finding(f"{name} is a new event", breaks=False)
    for name, contract in committed.items():
        victims = _victims(books, name, contract["readers"])
        if name not in types:
            if name not in retired:
                yield Finding(f"{name} is removed or renamed{victims}", breaks=True)
            continue
        for path, what, breaks in differences(contract["schema"], types[name].model_json_schema()):
            yield Finding(f"{name}.{path} {what}{victims if breaks else ''}", breaks)
        was_secret, is_secret = contract.get("secrets", []), secret_paths(types[name])
        for path in (path for path in was_secret if not _is_within(path, is_secret)):
            exposed = "logs and tools would show its stored values, and `saga erase` leave them"
            yield Finding(f"{name}.{path} is no longer secret: {exposed}", breaks=True)
        for path in (path for path in is_secret if path not in was_secret):
            yield Finding(f"{name}.{path} is now secret", breaks=False)


def _is_within(path: str, paths: list[str]) -> bool:
    return any(f"{path}.".startswith(f"{other}.") for other in paths)


def _against_samples(
    books: Books, contracts: Contracts, retired: Collection[str]
) -> Iterator[Finding]:
    for file in sorted(contracts.folder.glob("*.jsonl")):
        for number, line in enumerate(file.read_bytes().splitlines(), start=1):
            where = f"{file.name} line {number}"
            try:
                sample = json.loads(line)
                name, data = sample["type"], sample["data"]
            except ValueError, KeyError, TypeError:
                raise UserError(f'{where} is not {{"type": ..., "data": ...}}') from None
            if name not in retired and (fault := _fault(contracts.types, name, data)):
                victims = _victims(books, name, [])
                yield Finding(f"the stored {name} in {where} {fault}{victims}", breaks=True)


def _fault(types: Types, name: str, data: object) -> str | None:
    try:
        read = types[name].model_validate_json(json.dumps(data))
    except KeyError, ValidationError:
        return "can no longer be read"
    is_whole = read.model_dump(mode="json", exclude_unset=True) == data
    return None if is_whole else "is no longer read whole"


def _victims(books: Books, name: str, known_readers: list[str]) -> str:
    now = [book.service for book in books if name in book.events]
    if names := list(dict.fromkeys([*known_readers, *now])):
        return f": it would break {', '.join(names)}"
    return ": it would break outside readers"
