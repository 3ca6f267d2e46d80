"""Marks a field as secret, and hides such fields wherever they are nested."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from types import UnionType
from typing import Annotated, Any, NewType, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from typing_extensions import is_typeddict

MASK = "***"


class IsSecret:
    """In `Annotated[...]`, it makes any type secret."""


Secret = Annotated[str, IsSecret]
"""A `str` that logs and tools mask, and that `saga erase` erases."""


def masked(annotation: Any, value: Any) -> Any:
    """JSON data with its secrets hidden. So are fields that `annotation` lacks: any may be one."""
    return _masked([annotation], value)


def hidden_texts(value: Any, shown: Any) -> Iterator[str]:
    """The strings in JSON data that its masked form lacks."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from hidden_texts(item, shown.get(name) if isinstance(shown, dict) else shown)
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from hidden_texts(item, shown[place] if isinstance(shown, list) else shown)
    elif isinstance(value, str) and value != shown:
        yield value


def secret_paths(model: type[BaseModel]) -> list[str]:
    """Its secret fields, such as `ship_to.name`."""
    return paths_with(IsSecret, model)


def paths_with(part: type, model: type[BaseModel], within: tuple[type, ...] = ()) -> list[str]:
    """The fields, at any depth, whose annotations have this part."""
    paths: list[str] = []
    within = (model, *within)
    for name, field in model.model_fields.items():
        kinds = _parts([field.rebuild_annotation()])
        inner = (each for each in _models(kinds) if each not in within)
        nested = (f"{name}.{path}" for m in inner for path in paths_with(part, m, within))
        paths += [name] if part in kinds else nested
    return list(dict.fromkeys(paths))


def _masked(annotations: list[Any], value: Any) -> Any:
    """The value is of any one of these types, so it is secret if it is in one of them."""
    if value is None:
        return None
    kinds = _parts(annotations)
    if not annotations or None in annotations or IsSecret in kinds:
        return MASK
    if not _models(kinds):
        return value
    options = [option for each in annotations for option in _options(each)]
    if any(map(_is_record, options)) or not isinstance(value, list | dict):
        return MASK
    if isinstance(value, list):
        items = [kind for option in options for kind in get_args(option)]
        return [_masked(items, item) for item in value]
    mappings = (option for option in options if issubclass(_class_of(option), Mapping))
    values = [kind for mapping in mappings for kind in get_args(mapping)[-1:]]
    return {key: _masked(values + _field(options, key), item) for key, item in value.items()}


def _field(options: list[Any], name: str) -> list[Any]:
    return [
        field.rebuild_annotation()
        for model in _models(options)
        for own_name, field in model.model_fields.items()
        if name in (own_name, field.alias)
    ]


def _models(kinds: list[Any]) -> list[type[BaseModel]]:
    return [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]


def _class_of(kind: Any) -> type:
    origin = get_origin(kind) or kind
    return origin if isinstance(origin, type) else object


def _is_record(kind: Any) -> bool:
    """It has fields but is no model, so it is masked as a whole if any of them may be secret."""
    own = _class_of(kind)
    return is_dataclass(own) or is_typeddict(own) or hasattr(own, "_fields")


def _aliased(kind: Any) -> list[Any]:
    """The type behind a `NewType`, or behind the name that a `type` statement gives."""
    if isinstance(kind, NewType):
        return [kind.__supertype__]
    return [kind.__value__] if hasattr(kind, "__value__") else []


def _options(annotation: Any) -> Iterator[Any]:
    """The types that a value of it can have."""
    origin, inner = get_origin(annotation), _aliased(annotation)
    if origin in (Union, UnionType, Annotated):
        inner = list(get_args(annotation)[: 1 if origin is Annotated else None])
    if not inner:
        yield annotation
    for each in inner:
        yield from _options(each)


def _parts(annotations: list[Any]) -> list[Any]:
    """These and all that they are built of, but not a model's fields."""
    found = list(annotations)
    for kind in found:  # which grows, once for each part, as a type may contain itself
        parts = [*get_args(kind), *_aliased(kind)]
        if _is_record(kind):
            parts += get_type_hints(_class_of(kind), include_extras=True).values()
        found += [part for part in parts if part not in found]
    return found
