"""Turns new sagas away while too many sagas are running, so that a backlog has an end."""

import asyncio
from typing import NoReturn

from saga_runtime.engine.batch import Batch
from saga_runtime.engine.health import Pulse
from saga_runtime.postgres.database import Database
from saga_runtime.protocol.rows import SagaRow

RECOUNT_S = 2
# A running saga always has a deadline, and that column's index holds nothing else.
_RUNNING = """
    SELECT count(*) FROM (
        SELECT FROM {table} WHERE deadline_at IS NOT NULL ORDER BY deadline_at LIMIT $1) running
"""


class Admission:
    """Other replicas' sagas show only at the next count, so the bound is passed by a little."""

    def __init__(self, database: Database, table: str, max_backlog: int) -> None:
        self.pulse = Pulse(database.service, "admission", gates_readiness=True)
        self._database = database
        self._count_running = _RUNNING.format(table=table)
        self._max_backlog = max_backlog
        self._running = 0

    @property
    def has_room(self) -> bool:
        return self._running < self._max_backlog

    def on_commit(self, batch: Batch[SagaRow]) -> None:
        for order_id, change in batch.changes.items():
            self._running += change.before.status is None
            self._running -= change.before.is_open and not batch.rows[order_id].state.is_open

    async def run(self) -> NoReturn:
        await self.pulse.keep_running(self._count)

    async def _count(self) -> None:
        # Past the bound, so that a few endings do not make a long backlog look short.
        self._running = await self._database.fetch_value(self._count_running, 2 * self._max_backlog)
        self.pulse.beat()
        await asyncio.sleep(RECOUNT_S)
