"""Takes the secrets out of a row's stored facts, and leaves each fact valid."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from pydantic_core import from_json, to_json

from saga_runtime.errors import PlanError
from saga_runtime.facts import Fact
from saga_runtime.masking import MASK, masked
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.samples import sample_of

Path = tuple[str | int, ...]
# The row still knows that the fact came, but can no longer recall it.
_FORGOTTEN = ""
_BLANKS: tuple[object, ...] = (MASK, None, "", [], {}, 0, False)


def erased_facts(version: Plan, facts: Mapping[str, str]) -> dict[str, str]:
    """Those that change, by label."""
    kinds = {
        k.__name__: k
        for k in (
            *version.fact_types(),
            *version.command_types(),
            *(s.refused for s in version.steps),
        )
    }
    changed = {}
    for label, stored in facts.items():
        if stored.startswith("{"):  # the others are the protocol's own notes
            kind = kinds.get(label.removeprefix("posted ").rpartition(".")[2])
            erased = _erased(version, kind, stored) if kind else _FORGOTTEN
            if erased != stored:
                changed[label] = erased
    return changed


def _erased(version: Plan, kind: type[Fact], stored: str) -> str:
    """Each secret becomes the first blank value that its field takes."""
    data = from_json(stored)
    for path in list(_differences(data, masked(kind, data))):
        holder = reduce(getitem, path[:-1], data)
        for blank in _blanks(version, kind, path):
            holder[path[-1]] = blank
            with suppress(ValueError):
                kind.model_validate_json(to_json(data))
                break
        else:
            return _FORGOTTEN
    return stored if data == from_json(stored) else to_json(data).decode()


def _blanks(version: Plan, kind: type[Fact], path: Path) -> Iterator[object]:
    yield from _BLANKS
    with suppress(PlanError, LookupError, TypeError):  # for a field with a pattern, say
        yield reduce(getitem, path, from_json(sample_of(kind, version.examples).to_json()))


def _differences(data: Any, hidden: Any, path: Path = ()) -> Iterator[Path]:
    if isinstance(hidden, dict | list):
        for key in hidden if isinstance(hidden, dict) else range(len(hidden)):
            yield from _differences(data[key], hidden[key], (*path, key))
    elif data != hidden:
        yield path
