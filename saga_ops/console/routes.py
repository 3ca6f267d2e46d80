"""The console's routes."""

from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

from saga_ops.client import Client
from saga_ops.console import attention, drawing, overview
from saga_ops.console.hooks import ConsoleHooks, Site
from saga_ops.console.pages import Pages
from saga_ops.console.sagas import STATUSES, list_sagas
from saga_ops.console.sessions import COOKIE, LIFETIME_S, NotSignedInError, Sessions, read_form
from saga_ops.diagnosis.evidence import Databases
from saga_ops.plans import noun_in, view_named, views_in
from saga_ops.trace.story import NoSuchSagaError, tell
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
    hooks = {view.name: view.hooks("console", ConsoleHooks) for view in views_in(env)}
    sessions, pages, noun = Sessions(Tokens.read(env)), Pages(env, [*hooks.values()]), noun_in(env)
    _add_signing_in(app, sessions, pages)

    async def page(request: Request, name: str, status: int = 200, **context: Any) -> Response:
        now = await watcher.latest()
        links = dict(link for each in hooks.values() for link in each.links(now.status).items())
        shared = {"now": now, "key": sessions.form_key(request), "page": name, "links": links}
        return pages.render(name, status, **shared, **context)

    @app.get("/")
    async def show_overview(request: Request) -> Response:
        sessions.require(request)
        return await page(request, "overview", draw=drawing.flow, spans=overview)

    @app.get(f"/{noun}s")
    async def show_sagas(
        request: Request, q: str = "", show: str = "", after: str = "", plan: str = ""
    ) -> Response:
        sessions.require(request)
        view = view_named(env, plan) if plan else views_in(env)[0]
        can_exist = all(is_saga_id(text) for text in (q, after) if text)
        sagas, following = (
            await list_sagas(databases, view, q, show, after) if can_exist else ([], None)
        )
        asked: dict[str, Any] = {
            "q": q,
            "show": show,
            "plan": view.name,
            "filters": ["", "RUNNING", *STATUSES],
        }
        return await page(
            request, "sagas", sagas=sagas, following=following, hooks=hooks[view.name], **asked
        )

    @app.get(f"/{noun}s/{{saga_id:path}}")
    async def show_saga(request: Request, saga_id: str, plan: str = "") -> Response:
        sessions.require(request)
        status = (await watcher.latest()).status
        vitals = {name: service.vitals for name, service in status.services.items()}
        trace = await tell(env, databases, saga_id, (vitals, status.kafka_trouble), plan=plan)
        lanes = drawing.swim_lanes(view_named(env, trace.plan), trace.events[:_MAX_EVENTS_DRAWN])
        return await page(request, "saga", trace=trace, lanes=lanes)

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
            forms_for=partial(attention.forms_for, env),
        )

    @app.get("/attention")
    async def show_attention(request: Request) -> Response:
        sessions.require(request)
        return await attention_page(request)

    @app.post("/attention")
    async def act(request: Request) -> Response:
        form = await sessions.form(request)
        try:
            said = await attention.submit(env, client, form)
        except UserError as refusal:
            return await attention_page(request, 409, str(refusal))
        return await attention_page(request, 200, said)

    for each in hooks.values():
        each.add_pages(Site(env, client, app, sessions, page))

    @app.get("/healthz")
    @app.get("/readyz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.exception_handler(UserError)
    @app.exception_handler(OutageError)
    @app.exception_handler(HTTPException)
    async def explain(_: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return pages.render("error", error.status_code, message=error.detail)
        status = 404 if isinstance(error, NoSuchSagaError) else 400
        return pages.render(
            "error", 503 if isinstance(error, OutageError) else status, message=str(error)
        )

    return app


def _add_signing_in(app: FastAPI, sessions: Sessions, pages: Pages) -> None:
    @app.exception_handler(NotSignedInError)
    async def ask_for_token(*_: object) -> Response:
        return pages.render("sign_in", 401, is_wrong=False)

    @app.post("/sign-in")
    async def sign_in(request: Request) -> Response:
        if not (session := sessions.sign_in((await read_form(request)).get("token", ""))):
            return pages.render("sign_in", 401, is_wrong=True)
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
