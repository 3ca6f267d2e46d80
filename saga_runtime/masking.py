"""Marks a field as secret, and hides such fields wherever they are nested."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from typing_extensions import is_typeddict

MASK = "***"


class IsSecret:
    """In `Annotated[...]`, it makes any type secret."""


Secret = Annotated[str, IsSecret]
"""A `str` that logs and tools mask, and that `saga erase` erases."""


def masked(annotation: Any, value: Any) -> Any:
    """JSON data with its secrets hidden. So are fields that `annotation` lacks: any may be one."""
    kinds = list(_parts(annotation))
    if value is None:
        return None
    if annotation is None or IsSecret in kinds:
        return MASK
    if isinstance(value, list):
        return [masked(annotation, item) for item in value]
    models = _models(kinds)
    if not models:
        return value
    if not isinstance(value, dict):
        return MASK
    if any(get_origin(kind) is not None and issubclass(_class_of(kind), Mapping) for kind in kinds):
        inner = Union[tuple(models)]  # type: ignore[valid-type]  # noqa: UP007
        return {key: masked(inner, item) for key, item in value.items()}
    return {name: masked(_field(models, name), item) for name, item in value.items()}


def secret_paths(model: type[BaseModel], within: tuple[type, ...] = ()) -> list[str]:
    """Its secret fields, such as `ship_to.name`."""
    paths: list[str] = []
    for name, field in model.model_fields.items():
        kinds = list(_parts(field.rebuild_annotation()))
        inner = (each for each in _models(kinds) if each not in (model, *within))
        nested = (f"{name}.{path}" for m in inner for path in secret_paths(m, (model, *within)))
        paths += [name] if IsSecret in kinds else nested
    return list(dict.fromkeys(paths))


def _models(kinds: list[Any]) -> list[type[BaseModel]]:
    return [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]


def _field(models: list[type[BaseModel]], name: str) -> Any:
    """Its annotation in any of the models, so that it is secret if it is in one."""
    found = [
        field.rebuild_annotation()
        for model in models
        for own_name, field in model.model_fields.items()
        if name in (own_name, field.alias)
    ]
    return Union[tuple(found)] if found else None  # noqa: UP007


def _class_of(kind: Any) -> type:
    origin = get_origin(kind)
    return origin if isinstance(origin, type) else object


def _parts(annotation: Any) -> Iterator[Any]:
    """It and all that it is built of, but not a model's fields."""
    yield annotation
    if is_dataclass(annotation) or is_typeddict(annotation):  # secret as a whole, if any field is
        parts: Iterable[Any] = get_type_hints(annotation, include_extras=True).values()
    else:
        parts = get_args(annotation)
    for part in parts:
        yield from _parts(part)
