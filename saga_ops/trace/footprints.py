"""What the databases know of a saga's events: which exist, and roughly when they were sent."""

import asyncio
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from saga_ops.diagnosis.evidence import Databases, Evidence
from saga_runtime.errors import OutageError

_APPLIED = "SELECT step, applied_at FROM saga_step_log WHERE saga_id = $1"


class Footprints(NamedTuple):
    """An event is written when one service changes the saga, and soon after changes another."""

    moments: list[datetime]
    event_ids: set[str]


async def find_footprints(databases: Databases, evidence: Evidence) -> Footprints:
    saga_id, rows = evidence.saga_id, evidence.rows
    with suppress(OutageError):
        logs = await asyncio.gather(*(databases.fetch(name, _APPLIED, saga_id) for name in rows))
        applied = [entry for log in logs for entry in log]
        moments = [entry["applied_at"] for entry in applied]
        moments += (row[time] for row in rows.values() for time in ("created_at", "updated_at"))
        steps = {*evidence.steps, *(entry["step"] for entry in applied)}
        unsent = {row["event_id"] for held in evidence.unsent.values() for row in held}
        return Footprints(moments, {f"{saga_id}/{step}" for step in steps} - unsent)
    return Footprints([], set())  # a database has just gone away
