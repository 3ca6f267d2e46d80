"""Chores that no order waits for."""

import asyncio
from typing import NoReturn

from pydantic import Field

from saga_runtime.engine.health import Pulse
from saga_runtime.engine.parking import ParkedEvents
from saga_runtime.postgres.database import Database
from saga_runtime.settings import Environment, Settings

_EVERY_S = 5
_PRUNE_ROWS = 2000
# A row's state turns an old event away as well as the log does. It would answer a repeated verdict
# again, though, so the latest repeat of each is kept.
_PRUNE = f"""
    WITH pruned AS (
        DELETE FROM saga_step_log WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM saga_step_log
            WHERE applied_at < now() - $1::float8 * interval '1 day' AND step NOT LIKE '%#%'
            ORDER BY applied_at LIMIT {_PRUNE_ROWS} FOR UPDATE SKIP LOCKED))
        RETURNING 1)
    SELECT count(*) FROM pruned
"""


class UpkeepSettings(Settings):
    step_log_days: float = Field(7, ge=0, le=36_500)


class Upkeep:
    def __init__(self, env: Environment, database: Database, parked: ParkedEvents) -> None:
        self.pulse = Pulse(database.service, "upkeep", gates_readiness=True)
        self._keep_days = UpkeepSettings.read(env).step_log_days
        self._database = database
        self._parked = parked

    async def run(self) -> NoReturn:
        await self.pulse.keep_running(self._turn)

    async def _turn(self) -> None:
        await self._parked.release_stranded()
        pruned = await self._database.fetch_value(_PRUNE, self._keep_days)
        self.pulse.beat()
        await asyncio.sleep(0.01 if pruned == _PRUNE_ROWS else _EVERY_S)
