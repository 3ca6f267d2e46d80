"""Request bodies: bounded in size, read only after the token is checked, and strictly parsed."""

from collections.abc import Iterable
from typing import Any

from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, ValidationError, WithJsonSchema
from pydantic_core import InitErrorDetails
from starlette.requests import ClientDisconnect

from saga_runtime.values import Value

# An event is never much longer than the request behind it, so it fits Kafka's 1 MiB records.
MAX_BODY_BYTES = 900_000


class Body(Value):
    """Unlike in an event, an unknown field here is most likely a misspelt one."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


async def read_bytes(request: Request) -> bytearray:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(413, f"body: the limit is {MAX_BODY_BYTES:,} bytes")
    except ClientDisconnect:
        raise HTTPException(400, "body: it ended early") from None
    return body


async def read_body[Model: BaseModel](request: Request, model: type[Model]) -> Model:
    try:
        return model.model_validate_json(await read_bytes(request))
    except ValidationError as error:
        raise invalid(error) from None


def one_of(codes: Iterable[str]) -> WithJsonSchema:
    """Lists them in the OpenAPI document, where a `Literal` would also list them in each 422."""
    return WithJsonSchema({"type": "string", "enum": sorted(codes)})


def fault_in(field: str, message: str) -> ValidationError:
    """For a model's validator to raise, so that the 422 names the field."""
    fault = InitErrorDetails(type="value_error", loc=(field,), input=None, ctx={"error": message})
    return ValidationError.from_exception_data(field, [fault])


def invalid(error: ValidationError) -> RequestValidationError:
    return RequestValidationError(
        [fault | {"loc": ("body", *fault["loc"])} for fault in error.errors()]
    )


def documented(model: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route that calls `read_body`."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def inlined(node: Any, within: tuple[str, ...] = ()) -> Any:
        if isinstance(node, list):
            return [inlined(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            name = node["$ref"].rpartition("/")[2]  # a model may contain itself
            return {} if name in within else inlined(definitions[name], (*within, name))
        return {key: inlined(value, within) for key, value in node.items()}

    content = {"application/json": {"schema": inlined(schema)}}
    return {"requestBody": {"required": True, "content": content}}
