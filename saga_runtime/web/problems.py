"""Every error is an RFC 9457 problem. None repeats the input, which may be a card number."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from saga_runtime.errors import BusyError, OutageError, RefusedError
from saga_runtime.values import PRINTABLE, printable

MEDIA_TYPE = "application/problem+json"
_MAX_ERRORS = 20


class FieldError(BaseModel):
    field: str
    message: str


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] = []


def answer_errors_with_problems(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> Response:
        return _problem(error.status_code, error.detail, headers=error.headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        errors = [_field_error(fault) for fault in error.errors()[:_MAX_ERRORS]]
        return _problem(422, "; ".join(f"{e.field}: {e.message}" for e in errors), errors)

    @app.exception_handler(RefusedError)
    async def conflict(_: Request, error: RefusedError) -> Response:
        return _problem(409, str(error))

    @app.exception_handler(OutageError)
    async def unavailable(_: Request, error: OutageError) -> Response:
        cause = str(error) if isinstance(error, BusyError) else "the database is unavailable"
        detail = f"{cause}; it is safe to send the same request again"
        return _problem(503, detail, headers={"Retry-After": "1"})

    @app.exception_handler(Exception)
    async def crashed(*_: object) -> Response:
        return _problem(500, "the service's log has the cause")


def _field_error(fault: Mapping[str, Any]) -> FieldError:
    where, *path = fault["loc"]
    message = fault["msg"].removeprefix("Value error, ")
    if fault.get("ctx", {}).get("pattern") == PRINTABLE:
        message = "must not contain control characters"
    return FieldError(field=printable(".".join(map(str, path)) or where), message=message)


def _problem(
    status: int,
    detail: str,
    errors: Sequence[FieldError] = (),
    headers: Mapping[str, str] | None = None,
) -> Response:
    title = HTTPStatus(status).phrase
    problem = Problem(title=title, status=status, detail=detail, errors=list(errors))
    return Response(problem.model_dump_json(), status, headers, MEDIA_TYPE)
