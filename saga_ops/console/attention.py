"""What needs an operator, grouped by cause, and the forms that deal with it."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from saga_ops.client import Client, Json
from saga_ops.console.hooks import ConsoleHooks, Inputs
from saga_ops.diagnosis.wording import fields_to_fill
from saga_ops.parked.actions import act, parse_fields
from saga_ops.parked.items import Item, Ref, read_items
from saga_ops.plans import view_named, views_in
from saga_runtime.errors import OutageError, UserError
from saga_runtime.facts import RUNTIME_FIELDS
from saga_runtime.settings import Environment, services_in

LIMIT = 200  # for each service
_BUTTONS = {"retry": "Retry", "discard": "Discard", "done": "Mark as done", "abandon": "Abandon"}


class Form(NamedTuple):
    verb: str
    button: str
    inputs: Inputs | None
    fields: str | None  # to fill in as JSON


async def by_cause(env: Environment) -> tuple[dict[tuple[str, str, str], list[Item]], list[str]]:
    """Items by (kind, service, cause), and notes on what is missing from them."""
    groups, notes = defaultdict[tuple[str, str, str], list[Item]](list), []

    async def read(service: str) -> list[Item]:
        try:
            items = await read_items(env, service, limit=LIMIT)
        except (OutageError, UserError) as outage:
            notes.append(str(outage))
            return []
        if len(items) == LIMIT:
            notes.append(f"Only the oldest {LIMIT} of the {service} service's are shown.")
        return items

    for items in await asyncio.gather(*map(read, services_in(env))):
        for item in items:
            groups[item.kind, item.service, item.cause].append(item)
    return groups, notes


def forms_for(env: Environment, item: Item) -> Iterator[Form]:
    hooks = view_named(env, item.plan).hooks("console", ConsoleHooks) if item.plan else None
    fact = item.remedy.done_by_hand
    for verb in item.remedy.verbs:
        button = {**_BUTTONS, **(hooks.buttons if hooks else {})}[verb]
        inputs = hooks.inputs(item, verb) if hooks else None
        has_fields = fact and fact.model_fields.keys() - RUNTIME_FIELDS
        asks_json = verb == "done" and has_fields and not inputs
        yield Form(verb, button, inputs, fields_to_fill(fact) if fact and asks_json else None)


async def submit(env: Environment, client: Client, form: dict[str, str]) -> str:
    ref, verb = Ref.parse(form.get("id", "")), form.get("verb", "")
    if verb not in _BUTTONS:
        raise UserError("There is no such action.")
    body: Json = {"operator": "console", "note": form.get("note", ""), "dry_run": "dry_run" in form}
    body |= parse_fields(form.get("fields"), "The box of fields")
    for view in views_in(env):
        if ref.service in view.tables and form.get("plan", view.name) == view.name:
            body |= view.hooks("console", ConsoleHooks).read_inputs(form)
    return f"{ref}: {await act(client, ref, verb, body)}"
