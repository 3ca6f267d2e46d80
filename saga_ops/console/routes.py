"""The console's routes."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

from saga_ops.client import Client
from saga_ops.console import attention, drawing, overview, sandbox
from saga_ops.console.orders import STATUSES, list_orders
from saga_ops.console.pages import order_url, render
from saga_ops.console.sessions import COOKIE, LIFETIME_S, NotSignedInError, Sessions, read_form
from saga_ops.diagnosis.evidence import Databases
from saga_ops.trace.story import NoSuchOrderError, tell
from saga_runtime.errors import OutageError, UserError
from saga_runtime.settings import Environment
from saga_runtime.values import is_saga_id
from saga_runtime.web.auth import Tokens

_MAX_EVENTS_DRAWN = 300


def create_console(
    env: Environment, client: Client, databases: Databases, watcher: overview.Watcher
) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    sessions, playground = Sessions(Tokens.read(env)), sandbox.Sandbox(env, client)
    _add_signing_in(app, sessions)

    async def page(request: Request, name: str, status: int = 200, **context: Any) -> Response:
        shared = {"now": await watcher.latest(), "key": sessions.form_key(request), "page": name}
        return render(name, status, **shared, **context)

    @app.get("/")
    async def show_overview(request: Request) -> Response:
        sessions.require(request)
        return await page(request, "overview", flow=drawing.flow(), spans=overview)

    @app.get("/orders")
    async def show_orders(
        request: Request, q: str = "", show: str = "", after: str = ""
    ) -> Response:
        sessions.require(request)
        can_exist = all(is_saga_id(text) for text in (q, after) if text)
        orders, following = (
            await list_orders(databases, q, show, after) if can_exist else ([], None)
        )
        filters = ["", "RUNNING", *STATUSES]
        return await page(
            request, "orders", orders=orders, following=following, q=q, show=show, filters=filters
        )

    @app.get("/orders/{order_id:path}")
    async def show_order(request: Request, order_id: str) -> Response:
        sessions.require(request)
        status = (await watcher.latest()).status
        vitals = {name: service.vitals for name, service in status.services.items()}
        trace = await tell(env, databases, order_id, known=(vitals, status.kafka_trouble))
        lanes = drawing.swim_lanes(trace.events[:_MAX_EVENTS_DRAWN])
        return await page(request, "order", trace=trace, lanes=lanes)

    async def attention_page(request: Request, status: int = 200, said: str = "") -> Response:
        groups, notes = await attention.by_cause(env)
        return await page(
            request,
            "attention",
            status,
            groups=groups,
            notes=notes,
            said=said,
            is_refused=status != 200,
            forms=attention,
        )

    @app.get("/attention")
    async def show_attention(request: Request) -> Response:
        sessions.require(request)
        return await attention_page(request)

    @app.post("/attention")
    async def act(request: Request) -> Response:
        form = await sessions.form(request)
        try:
            said = await attention.submit(client, form)
        except UserError as refusal:
            return await attention_page(request, 409, str(refusal))
        return await attention_page(request, 200, said)

    @app.get("/sandbox")
    async def show_sandbox(request: Request) -> Response:
        sessions.require(request)
        return await page(request, "sandbox", sandbox=playground, choices=sandbox)

    @app.post("/sandbox")
    async def try_out(request: Request) -> Response:
        form = await sessions.form(request)
        placed = await (
            playground.start(form["scenario"]) if "scenario" in form else playground.place(form)
        )
        return RedirectResponse(order_url(placed) if placed else "/sandbox", 303)

    @app.get("/healthz")
    @app.get("/readyz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.exception_handler(UserError)
    @app.exception_handler(OutageError)
    @app.exception_handler(HTTPException)
    async def explain(_: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return render("error", error.status_code, message=error.detail)
        status = 404 if isinstance(error, NoSuchOrderError) else 400
        return render(
            "error", 503 if isinstance(error, OutageError) else status, message=str(error)
        )

    return app


def _add_signing_in(app: FastAPI, sessions: Sessions) -> None:
    @app.exception_handler(NotSignedInError)
    async def ask_for_token(*_: object) -> Response:
        return render("sign_in", 401, is_wrong=False)

    @app.post("/sign-in")
    async def sign_in(request: Request) -> Response:
        if not (session := sessions.sign_in((await read_form(request)).get("token", ""))):
            return render("sign_in", 401, is_wrong=True)
        response = RedirectResponse("/", 303)
        is_https = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(
            COOKIE, session, LIFETIME_S, secure=is_https, httponly=True, samesite="strict"
        )
        return response

    @app.post("/sign-out")
    async def sign_out(request: Request) -> Response:
        await sessions.form(request)
        (response := RedirectResponse("/", 303)).delete_cookie(COOKIE)
        return response
