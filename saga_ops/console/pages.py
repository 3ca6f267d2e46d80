"""Renders a page. Everything put into a template is escaped, and nothing else may run or load."""

from collections.abc import Sequence
from typing import Any

import jinja2
from fastapi import Response
from fastapi.responses import HTMLResponse

from saga_ops.client import escape
from saga_ops.console.hooks import ConsoleHooks
from saga_ops.diagnosis import wording
from saga_ops.plans import noun_in, views_in
from saga_runtime.settings import Environment
from saga_runtime.values import printable

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Pages:
    def __init__(self, env: Environment, hooks: Sequence[ConsoleHooks]) -> None:
        noun, plans = noun_in(env), [view.name for view in views_in(env)]

        def saga_url(saga_id: str, plan: str | None = None) -> str:
            return f"/{noun}s/{escape(saga_id)}" + f"?plan={plan}" * bool(plan and plans[1:])

        packages = filter(None, (__package__, *(each.templates for each in hooks)))
        self._templates = jinja2.Environment(
            loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in packages]),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= {
            "age": wording.age,
            "duration": wording.duration,
            "number": lambda number: "?" if number is None else f"{number:,}",
            "printable": printable,
            "saga_url": saga_url,
        }
        words = {"noun": noun, "started": wording.started(noun), "CAUSES": wording.CAUSES}
        self._templates.globals |= {**words, "plans": plans}

    def render(self, name: str, status: int = 200, /, **context: Any) -> Response:
        html = self._templates.get_template(f"{name}.html").render(context)
        return HTMLResponse(html, status, _HEADERS)
