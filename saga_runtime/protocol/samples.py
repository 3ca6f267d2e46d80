"""An instance of any fact, for tools that play a step's outcomes instead of running it."""

import contextlib
from collections.abc import Iterable
from typing import Any

from pydantic_core import to_json

from saga_runtime.errors import PlanError
from saga_runtime.facts import Fact

_FORMATS = {
    "date": "2030-01-01",
    "date-time": "2030-01-01T00:00:00Z",
    "time": "00:00:00",
    "duration": "PT1S",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uri": "https://example.com/",
    "email": "someone@example.com",
}


def sample_of[F: Fact](kind: type[F], examples: Iterable[Fact] = ()) -> F:
    """The plan's own example if it has one, or else the plainest values that the fields take."""
    if example := next((each for each in examples if type(each) is kind), None):
        return example
    schema = kind.model_json_schema()
    with contextlib.suppress(ValueError, RecursionError):
        return kind.model_validate_json(to_json(_plainest(schema, schema)))
    raise PlanError(f"no valid {kind.__name__} could be made up: add one to the plan's `examples`")


def _plainest(schema: dict[str, Any], root: dict[str, Any]) -> object:
    match schema:
        case {"$ref": reference}:
            return _plainest(root["$defs"][reference.rpartition("/")[2]], root)
        case {"const": value} | {"enum": [value, *_]}:
            return value
        case {"anyOf": [first, *_]} | {"oneOf": [first, *_]}:
            return _plainest(first, root)
        case {"type": "object"}:
            required = schema.get("required", ())
            return {name: _plainest(schema["properties"][name], root) for name in required}
        case {"type": "array"}:
            items = schema.get("prefixItems") or [schema.get("items", {})] * schema.get(
                "minItems", 0
            )
            return [_plainest(item, root) for item in items]
        case {"type": "integer" | "number"}:
            return schema.get("minimum") or schema.get("exclusiveMinimum", 0) + 1
        case {"type": "boolean"}:
            return True
    text = "sample".ljust(schema.get("minLength", 0), "s")[: schema.get("maxLength")]
    return _FORMATS.get(schema.get("format", ""), text)
