"""What needs an operator, grouped by cause, and the forms that deal with it."""

import asyncio
from collections import defaultdict

from events import Address
from saga_ops.client import Client, Json
from saga_ops.parked.actions import act
from saga_ops.parked.items import Item, Ref, read_items
from saga_runtime.errors import OutageError, UserError
from saga_runtime.settings import Environment, services_in

LIMIT = 200  # for each service
ADDRESS_FIELDS = tuple(Address.model_fields)
_VERBS = ("retry", "discard", "done", "abandon")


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


def verbs_for(item: Item) -> tuple[str, ...]:
    """The likely ones. The service is the judge, and says why if it refuses."""
    if item.kind == "parked":
        return ("retry", "discard")
    clears_itself = ("past the order's deadline", "the gateway keeps failing")
    if item.kind != "escalated" or any(words in item.cause for words in clears_itself):
        return ()
    return {"shipping": ("retry", "done", "abandon"), "payment": ("retry", "done")}.get(
        item.service, ("retry",)
    )


async def submit(client: Client, form: dict[str, str]) -> str:
    ref, verb = Ref.parse(form.get("id", "")), form.get("verb", "")
    if verb not in _VERBS:
        raise UserError("There is no such action.")
    body: Json = {"operator": "console", "note": form.get("note", ""), "dry_run": "dry_run" in form}
    if address := {name: form[name] for name in ADDRESS_FIELDS if name in form}:
        body["ship_to"] = {"postal_code": ""} | address
    if "tracking_code" in form:
        body["tracking_code"] = form["tracking_code"]
    return f"{ref}: {await act(client, ref, verb, body)}"
