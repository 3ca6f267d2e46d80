"""An app's plans as an AsyncAPI 3 document."""

from collections.abc import Iterator
from typing import Any

from pydantic.json_schema import models_json_schema

from saga_plan.declared import Books, Step, books_of, facts_of, mark, mark_of, steps
from saga_runtime import envelope
from saga_runtime.app import App
from saga_runtime.facts import Driver, Fact
from saga_runtime.protocol.commands import Command

_CHANNEL = "#/channels/sagaEvents"
_REQUIRED_HEADERS = [envelope.ID, envelope.TYPE, envelope.SOURCE, envelope.TIME, "ce_specversion"]


def asyncapi(app: App, participants: Books = (), driver: Driver = "choreography") -> dict[str, Any]:
    facts = [kind for kind in facts_of(books_of(app, participants)) if _is_sent(kind, driver)]
    marks = {kind: mark(kind) for kind in facts}
    marks |= {step.fact: mark_of(step, plan) for plan in app.plans for step in plan.steps}
    _, schemas = models_json_schema(
        [(kind, "validation") for kind in facts], ref_template="#/components/schemas/{model}"
    )
    keys = " or ".join(dict.fromkeys(map(_key, facts)))
    channel = {
        "address": "saga-events",
        "description": f"CloudEvents in binary mode, keyed by {keys}.",
        "messages": {k.__name__: {"$ref": f"#/components/messages/{k.__name__}"} for k in facts},
    }
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": f"{app.module.rpartition('.')[2].capitalize()} saga",
            "version": ".".join(str(plan.version) for plan in app.plans),
        },
        "defaultContentType": "application/json",
        "channels": {"sagaEvents": channel},
        "operations": _operations([*_shares(app, driver), *steps(participants)], marks),
        "components": {
            "messages": {kind.__name__: _message(kind, marks[kind]) for kind in facts},
            "schemas": schemas["$defs"],
        },
    }


def _is_sent(kind: type, driver: Driver) -> bool:
    return driver == "orchestration" or not issubclass(kind, Command)


def _shares(app: App, driver: Driver) -> Iterator[Step]:
    """All that each service reads and publishes for each plan, as if it were one rule."""
    for plan in app.plans:
        for service in plan.services:
            book = app.member(plan, service).rules
            effects = dict.fromkeys(kind for rule in steps([book]) for kind in rule.effects)
            read = tuple(kind for kind in book.rules if book.reads(kind, driver))
            yield Step(service, plan.name, read, tuple(k for k in effects if _is_sent(k, driver)))


def _operations(rules: list[Step], marks: dict[type[Fact], str | None]) -> dict[str, Any]:
    operations = {}
    for rule in rules:
        for action, kinds in (("receive", rule.triggers), ("send", rule.effects)):
            if facts := [kind for kind in kinds if issubclass(kind, Fact)]:
                tags = dict.fromkeys([rule.service, *filter(None, map(marks.get, facts))])
                operations[f"{rule.service}.{rule.rule}.{action}"] = {
                    "action": action,
                    "channel": {"$ref": _CHANNEL},
                    "messages": [{"$ref": f"{_CHANNEL}/messages/{k.__name__}"} for k in facts],
                    "tags": [{"name": name} for name in tags],
                }
    return operations


def _key(kind: type[Fact]) -> str:
    return (kind.model_fields["saga_id"].alias or "saga_id").replace("_", " ")


def _message(kind: type[Fact], tag: str | None) -> dict[str, Any]:
    names = [*_REQUIRED_HEADERS, envelope.CAUSATION_ID, envelope.TRACEPARENT]
    headers = {name: {"type": "string"} for name in names}
    headers[envelope.TYPE]["const"] = kind.__name__
    return {
        "name": kind.__name__,
        **({"summary": kind.__doc__} if kind.__doc__ else {}),
        "headers": {"type": "object", "properties": headers, "required": _REQUIRED_HEADERS},
        "payload": {"$ref": f"#/components/schemas/{kind.__name__}"},
        "bindings": {"kafka": {"key": {"type": "string", "description": f"The {_key(kind)}"}}},
        "tags": [{"name": tag}] if tag else [],
    }
