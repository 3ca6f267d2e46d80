"""Reads a fact that a client posts: its own fields, and none that the runtime fills in."""

from typing import Any

from fastapi import HTTPException, Request
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from saga_runtime.facts import RUNTIME_FIELDS, Fact
from saga_runtime.web.bodies import MAX_BODY_BYTES, documented, invalid, read_bytes


async def read_fields(request: Request) -> dict[str, Any]:
    """An empty body will do for a fact with no fields."""
    try:
        fields = from_json(await read_bytes(request) or b"{}", allow_inf_nan=False)
    except ValueError as error:
        raise HTTPException(422, f"body: invalid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise HTTPException(422, "body: it must be a JSON object")
    return fields


def as_fact[F: Fact](kind: type[F], saga_id: str, fields: dict[str, Any], **filled: object) -> F:
    key = kind.model_fields["saga_id"].alias or "saga_id"
    if reserved := fields.keys() & (_runtime_fields(kind) | {key}):
        raise HTTPException(422, f"{min(reserved)}: the runtime fills this in, so leave it out")
    try:
        fact = kind.model_validate_json(to_json({**fields, **filled, key: saga_id}), extra="forbid")
        # Other services must be able to read it back, which a float such as 1e999 would prevent.
        kind.model_validate_json(published := fact.to_json())
    except ValidationError as error:
        raise invalid(error) from None
    if len(published.encode()) > MAX_BODY_BYTES:
        raise HTTPException(413, f"body: as a fact, it is over {MAX_BODY_BYTES:,} bytes")
    return fact


def documented_fact(kind: type[Fact], with_id: bool) -> dict[str, Any]:
    extra = documented(kind)
    schema = extra["requestBody"]["content"]["application/json"]["schema"]
    hidden = _runtime_fields(kind)
    fields = {name: field for name, field in schema["properties"].items() if name not in hidden}
    required = [name for name in schema.get("required", ()) if name in fields]
    if with_id:
        fields["saga_id"] = {"type": "string", "minLength": 1, "maxLength": 128}
        required.append("saga_id")
    schema.update(properties=fields, required=required, additionalProperties=False)
    return extra


def _runtime_fields(kind: type[Fact]) -> frozenset[str]:
    return RUNTIME_FIELDS.intersection(kind.model_fields)
