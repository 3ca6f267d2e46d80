"""The plan as an AsyncAPI 3 document."""

from importlib.metadata import version
from typing import Any

from pydantic.json_schema import models_json_schema

from events import Event
from events.registry import EVENT_TYPES
from saga_plan.declared import Books, mark, own_events, publishers, readers, steps
from saga_runtime import envelope
from saga_runtime.facts import Fact

_CHANNEL = "#/channels/sagaEvents"
_REQUIRED_HEADERS = [envelope.ID, envelope.TYPE, envelope.SOURCE, envelope.TIME, "ce_specversion"]


def asyncapi(books: Books) -> dict[str, Any]:
    known = EVENT_TYPES | own_events(books)
    events = [e for e in known.values() if publishers(books, e) or readers(books, e)]
    _, schemas = models_json_schema(
        [(event, "validation") for event in events], ref_template="#/components/schemas/{model}"
    )
    channel = {
        "address": "saga-events",
        "description": "CloudEvents in binary mode, keyed by order id.",
        "messages": {e.__name__: {"$ref": f"#/components/messages/{e.__name__}"} for e in events},
    }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Checkout saga", "version": version("saga-checkout")},
        "defaultContentType": "application/json",
        "channels": {"sagaEvents": channel},
        "operations": _operations(books),
        "components": {
            "messages": {event.__name__: _message(event) for event in events},
            "schemas": schemas["$defs"],
        },
    }


def _operations(books: Books) -> dict[str, Any]:
    operations = {}
    for step in steps(books):
        marks = dict.fromkeys(filter(None, map(mark, (*step.triggers, *step.effects))))
        for action, kinds in (("receive", step.triggers), ("send", step.effects)):
            if names := [kind.__name__ for kind in kinds if issubclass(kind, Event)]:
                operations[f"{step.service}.{step.rule}.{action}"] = {
                    "action": action,
                    "channel": {"$ref": _CHANNEL},
                    "messages": [{"$ref": f"{_CHANNEL}/messages/{name}"} for name in names],
                    "tags": [{"name": name} for name in dict.fromkeys([step.service, *marks])],
                }
    return operations


def _message(event: type[Fact]) -> dict[str, Any]:
    names = [*_REQUIRED_HEADERS, envelope.CAUSATION_ID, envelope.TRACEPARENT]
    headers = {name: {"type": "string"} for name in names}
    headers[envelope.TYPE]["const"] = event.__name__
    return {
        "name": event.__name__,
        "summary": event.__doc__,
        "headers": {"type": "object", "properties": headers, "required": _REQUIRED_HEADERS},
        "payload": {"$ref": f"#/components/schemas/{event.__name__}"},
        "bindings": {"kafka": {"key": {"type": "string", "description": "The order id"}}},
        "tags": [{"name": name} for name in filter(None, [mark(event)])],
    }
