"""Takes one hot route past FastAPI's routing and middleware, a fifth of a saga's cost in Python."""

from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from saga_runtime.web.auth import Guard


def with_express_route(
    app: FastAPI, path: str, guard: Guard, endpoint: Callable[[Request], Awaitable[Response]]
) -> ASGIApp:
    """For `POST path`, which stays in `app` for its docs, and keeps its error handlers."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] != path or scope["method"] != "POST":
            return await app(scope, receive, send)
        request = Request(scope, receive)
        try:
            await guard(request)
            response = await endpoint(request)
        except Exception as error:
            kind = next(kind for kind in type(error).__mro__ if kind in app.exception_handlers)
            response = await app.exception_handlers[kind](request, error)  # type: ignore[misc]
            if kind is Exception:  # for the server to log
                await response(scope, receive, send)
                raise
        return await response(scope, receive, send)

    return serve
