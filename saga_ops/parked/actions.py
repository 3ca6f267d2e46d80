"""Asks a service to act on a parked event or an escalation. Only a service writes its tables."""

import json

from saga_ops.client import Client, Json, Problem, escape
from saga_ops.parked.items import Ref
from saga_runtime.errors import UserError


async def act(client: Client, ref: Ref, verb: str, body: Json) -> str:
    """Returns what was done, in words. It is sent once: a second retry is a second action."""
    if ref.saga_id:
        if verb == "discard":
            raise UserError("an escalation cannot be discarded: use retry, done or abandon")
        path = f"/escalations/{escape(ref.saga_id)}/{verb}"
    elif verb in ("retry", "discard"):
        path = f"/parked/{ref.number}/{verb}"
    else:
        raise UserError(f"`{verb}` is for escalations: a parked event takes retry or discard")
    reply = await client.request(ref.service, "POST", path, body, admin=True)
    if reply.status != 200:
        raise Problem(reply.status, reply.detail)
    return _in_words(reply.json, verb, body["dry_run"])


def parse_fields(text: str | None, source: str) -> Json:
    """An operator's JSON object: a fact's fields for `done`, or corrections for `retry`."""
    try:
        fields = json.loads(text or "{}")
    except ValueError as error:
        raise UserError(f"{source} is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise UserError(f'{source} must be a JSON object, such as {{"name": "value"}}')
    if taken := fields.keys() & {"operator", "note", "dry_run"}:
        raise UserError(f"{source} cannot set {min(taken)}, which is a field of the action itself")
    return fields


def _in_words(effects: Json, verb: str, is_dry_run: bool) -> str:
    parts = [f"{verb} (dry run, nothing changed)" if is_dry_run else verb]
    for name in ("changes", "publishes"):
        if effects[name]:
            parts.append(f"{name} {', '.join(effects[name])}")
    if effects["calls"]:
        parts.append(f"calls {effects['calls']}")
    if effects["followers_applied"]:
        parts.append(f"then applied {effects['followers_applied']} waiting behind it")
    return "; ".join(parts)
