"""Renders a page. Everything put into a template is escaped, and nothing else may run or load."""

from typing import Any

import jinja2
from fastapi import Response
from fastapi.responses import HTMLResponse

from checkout.money import money
from saga_ops.client import escape
from saga_ops.diagnosis import wording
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
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def order_url(order_id: str) -> str:
    return f"/orders/{escape(order_id)}"


_templates.filters |= {
    "age": wording.age,
    "amounts": wording.amounts,
    "duration": wording.duration,
    "money": money,
    "number": lambda number: "?" if number is None else f"{number:,}",
    "order_url": order_url,
    "printable": printable,
}
_templates.globals |= {"CAUSES": wording.CAUSES, "MONEY": wording.MONEY}


def render(name: str, status: int = 200, /, **context: Any) -> Response:
    return HTMLResponse(_templates.get_template(f"{name}.html").render(context), status, _HEADERS)
