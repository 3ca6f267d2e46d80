"""The form in which states and calls are stored, and so reach other replicas."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from saga_runtime.decision import Call, State
from saga_runtime.engine.batch import Row
from saga_runtime.rulebook import Rulebook

_IN_OTHER_COLUMNS = frozenset(field.name for field in fields(Call))
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def parse_state[S: State](rules: Rulebook[S], stored: str | bytes) -> S:
    state: S = _adapter(rules.state).validate_json(stored)
    return state


def own_fields(call: Call) -> dict[str, Any] | None:
    """For `call_fields`. They are filed under the call, as an old replica may replace only that."""
    own = {name: value for name, value in vars(call).items() if name not in _IN_OTHER_COLUMNS}
    return {str(call): own} if own else None


def parse_call(rules: Rulebook[Any], text: str, stored_fields: str | bytes | None) -> Call:
    name, _, attempt = text.partition("#")
    if name not in rules.calls:
        raise LookupError(f"the rules of {rules.service} have no call named {name}")
    if not (own := stored_fields and from_json(stored_fields).get(text)):
        return rules.calls[name](int(attempt))
    call: Call = _adapter(rules.calls[name]).validate_json(to_json(own | {"attempt": int(attempt)}))
    return call


def through_storage[S: State](rules: Rulebook[S], row: Row[S]) -> Row[S]:
    """The row as another replica would read it. A call's wait is stored as a due time."""
    call = row.call
    if call:
        own = own_fields(call)
        call = replace(
            parse_call(rules, str(call), to_json(own) if own else None), wait_s=call.wait_s
        )
    return replace(row, state=parse_state(rules, to_json(vars(row.state))), call=call)
