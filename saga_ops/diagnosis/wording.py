"""A diagnosis in words, for the terminal and the console alike."""

import json
from datetime import UTC, datetime

from saga_runtime.engine.batch import BEHIND_PARKED
from saga_runtime.facts import RUNTIME_FIELDS, Fact

CAUSES = {
    "unsent": "unsent in its outbox",
    "lag": "behind consumer lag",
    "parked": "parked",
    "locked": "blocked in its database",
    "version": "held back for a version of the plan",
    "provider": "waiting on its provider",
    "down": "the service is down",
    "signal": "waiting for a signal",
    "escalated": "escalated to an operator",
}


def duration(seconds: float) -> str:
    # Services commit side by side, so the log's order and the clocks' can differ by a little.
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    for limit_s, unit_s, unit in ((100, 1, "s"), (6000, 60, "min"), (172_800, 3600, "h")):
        if seconds < limit_s:
            return f"{seconds / unit_s:.1f} {unit}"
    return f"{seconds / 86_400:,.1f} days"


def age(since: datetime) -> str:
    return duration((datetime.now(UTC) - since).total_seconds())


def started(noun: str) -> str:
    return "placed" if noun == "order" else "started"


def reworded(cause: str, noun: str) -> str:
    """A stored cause, with the app's own word for a saga."""
    return cause.replace("order", noun) if cause == BEHIND_PARKED else cause


def fields_to_fill(kind: type[Fact]) -> str:
    """A JSON object with the fact's required fields, for a person to complete."""
    own = (field for field in kind.model_fields.items() if field[0] not in RUNTIME_FIELDS)
    return json.dumps({field.alias or name: "..." for name, field in own if field.is_required()})
