"""Finds the fields of a state that a rule could change in place, from their annotations."""

from collections import abc
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints
from uuid import UUID

from pydantic import BaseModel

_ATOMS = (str, int, float, bytes, NoneType, Enum, Decimal, UUID, date, time, timedelta)
_READ_ONLY = (tuple, frozenset, abc.Mapping, abc.Sequence, abc.Set, Union, UnionType)


def mutable_fields(state: Any) -> list[str]:
    hints = get_type_hints(state)
    return [field.name for field in fields(state) if _is_mutable(hints[field.name], (state,))]


def _is_mutable(kind: Any, within: tuple[Any, ...]) -> bool:
    """Whatever is not known to be immutable all the way down counts as mutable."""
    if kind is ... or kind in within or get_origin(kind) is Literal:
        return False
    if get_origin(kind) is Annotated:
        parts = [get_args(kind)[0]]
    elif get_origin(kind) in _READ_ONLY:
        parts = list(get_args(kind))
    elif not isinstance(kind, type):
        return True
    elif issubclass(kind, BaseModel) and kind.model_config.get("frozen"):
        parts = [field.annotation for field in kind.model_fields.values()]
    elif is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        parts = list(get_type_hints(kind).values())
    else:
        return not issubclass(kind, _ATOMS)
    return any(_is_mutable(part, (*within, kind)) for part in parts)
