"""Whether old and new code can read each other's events, as they must during an upgrade."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

Schema = Mapping[str, Any]
_PROSE = ("title", "description", "default", "$defs")
_STRUCTURE = ("properties", "required", "items", "anyOf")


class Finding(NamedTuple):
    text: str
    breaks: bool


class Caveat(Finding):
    """A change that is safe only if something holds which cannot be checked from the code."""


class Difference(NamedTuple):
    path: str
    what: str
    breaks: bool = True


def differences(old: Schema, new: Schema) -> Iterator[Difference]:
    """Between two JSON schemas of one event."""

    under_comparison: list[tuple[str, str]] = []

    def compare(was: Schema, now: Schema, path: str) -> Iterator[Difference]:
        references = was.get("$ref", ""), now.get("$ref", "")
        if not (all(references) and references in under_comparison):  # a value may contain itself
            under_comparison.append(references)
            yield from compare_values(was, now, path)
            under_comparison.pop()

    def compare_values(was: Schema, now: Schema, path: str) -> Iterator[Difference]:
        was, now = _resolved(was, old), _resolved(now, new)
        if _type(was, old) != _type(now, new):
            yield Difference(path, f"was {_type(was, old)}, and is now {_type(now, new)}")
            return
        for limit in sorted((was.keys() | now.keys()) - {*_PROSE, *_STRUCTURE}):
            inner, other_inner = _inner(limit, was), _inner(limit, now)
            if inner and inner.keys() == other_inner.keys():
                for key in inner:
                    yield from compare(inner[key], other_inner[key], f"{path}[{key}]")
            elif was.get(limit) != now.get(limit):  # tighter refuses old events, looser new ones
                yield Difference(path, f"had {limit} {was.get(limit)}, and now {now.get(limit)}")
        if "items" in was:
            yield from compare(was["items"], now.get("items", {}), f"{path}[]")
        for one, other in zip(_options(was, old), _options(now, new), strict=True):
            yield from compare(one, other, path)
        yield from compare_fields(was, now, f"{path}." if path else "")

    def compare_fields(was: Schema, now: Schema, prefix: str) -> Iterator[Difference]:
        before, after = was.get("properties", {}), now.get("properties", {})
        for name in {**before, **after}:
            was_required, is_required = (name in s.get("required", ()) for s in (was, now))
            if name not in after:
                yield Difference(prefix + name, "is removed or renamed")
            elif name not in before:
                what = "is new and required" if is_required else "is new and optional"
                yield Difference(prefix + name, what, breaks=is_required)
            elif was_required != is_required:
                yield Difference(
                    prefix + name, f"is now {'required' if is_required else 'optional'}"
                )
            elif before[name].get("default") != after[name].get("default"):
                yield Difference(prefix + name, "has another default")
            else:
                yield from compare(before[name], after[name], prefix + name)

    return compare(old, new, "")


def _inner(keyword: str, schema: Schema) -> Mapping[object, Schema]:
    """The schemas of a mapping's keys or values, of a tuple's members, or of a union's."""
    inner = schema.get(keyword)
    if keyword in ("additionalProperties", "propertyNames") and isinstance(inner, dict):
        return {"": inner}
    if keyword in ("prefixItems", "oneOf", "allOf"):
        return dict(enumerate(inner or ()))
    return dict(inner or {}) if keyword == "patternProperties" else {}


def _resolved(schema: Schema, root: Schema) -> Schema:
    if "$ref" not in schema:
        return schema
    definition: Schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    return definition


def _options(schema: Schema, root: Schema) -> list[Schema]:
    return sorted(schema.get("anyOf", ()), key=lambda option: _type(option, root))


def _type(schema: Schema, root: Schema) -> str:
    if options := _options(schema, root):
        return " or ".join(_type(option, root) for option in options)
    return str(_resolved(schema, root).get("type", "anything"))
