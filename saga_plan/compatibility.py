"""Whether old and new code can read each other's events, as they must during an upgrade."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

Schema = Mapping[str, Any]
_PROSE = ("title", "description", "default", "$defs")
_STRUCTURE = ("properties", "required", "items", "anyOf")


class Difference(NamedTuple):
    path: str
    what: str
    breaks: bool = True


def differences(old: Schema, new: Schema) -> Iterator[Difference]:
    """Between two JSON schemas of one event."""

    def compare(was: Schema, now: Schema, path: str) -> Iterator[Difference]:
        was, now = _resolved(was, old), _resolved(now, new)
        if _type(was, old) != _type(now, new):
            yield Difference(path, f"was {_type(was, old)}, and is now {_type(now, new)}")
            return
        for limit in sorted((was.keys() | now.keys()) - {*_PROSE, *_STRUCTURE}):
            if was.get(limit) != now.get(limit):  # tighter refuses old events, and looser new ones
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
