"""Wakes the requests that wait for a saga to end, whichever replica ends it."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Any, NoReturn

from saga_runtime.engine.batch import Batch
from saga_runtime.engine.health import Pulse
from saga_runtime.engine.tasks import together
from saga_runtime.postgres.database import TIMEOUT_S, Database
from saga_runtime.protocol.rows import Saga

_IDS_A_NOTICE = 9  # ids of up to 800 bytes, in a payload of under 8,000
_RECHECK_S = 5
_NOTIFY = """
    SELECT set_config('synchronous_commit', 'off', true), count(pg_notify($2, notice))
    FROM unnest($1::text[]) AS notice
"""

# Resolves to the ended saga's view, or to None when the wait is over first.
Waiter = asyncio.Future[Any]


class Endings[View: Mapping[str, Any]]:
    """Replicas tell each other after the commit: NOTIFY inside it would serialize all commits."""

    def __init__(
        self,
        database: Database,
        channel: str,
        find: Callable[[Collection[str]], Awaitable[Mapping[str, View]]],
        view: Callable[[Any, bool], View],
    ) -> None:
        self.pulse = Pulse(database.service, "endings", gates_readiness=True)
        self._database, self._channel = database, channel
        self._find, self._view = find, view
        self._replica = secrets.token_hex(8)
        self._waiters: dict[str, list[Waiter]] = {}
        self._untold: list[str] = []
        self._heard: set[str] = set()
        self._has_company_until = 0.0
        self._has_work = asyncio.Event()

    async def after(self, read: Awaitable[View], saga_id: str, wait_s: float) -> View:
        """The saga that `read` gives, once it has ended or `wait_s` have passed."""
        if not wait_s:
            return await read
        loop = asyncio.get_running_loop()
        waiter: Waiter = loop.create_future()
        # Before the read, so that no ending can fall in between.
        (waiters := self._waiters.setdefault(saga_id, [])).append(waiter)
        alarm = loop.call_later(wait_s, _release, waiter, None)
        try:
            saga = await read
            if saga["saga"] is not Saga.RUNNING:
                return saga
            return await waiter or (await self._find([saga_id]))[saga_id]
        finally:
            alarm.cancel()
            waiters.remove(waiter)
            if not waiters:
                del self._waiters[saga_id]

    def on_commit(self, batch: Batch[Any]) -> None:
        for saga_id, change in batch.changes.items():
            saga = batch.rows[saga_id].state
            if change.before.is_open and not saga.is_open:
                if saga_id in self._waiters:
                    self._wake(saga_id, self._view(saga, False))
                if time.monotonic() < self._has_company_until:
                    self._untold.append(saga_id)
                    self._has_work.set()

    async def run(self) -> NoReturn:
        try:
            await self.pulse.keep_running(self._listen)
        finally:
            for saga_id in self._waiters:
                self._wake(saga_id, None)

    async def _listen(self) -> None:
        async with self._database.session() as listener:
            async with asyncio.timeout(TIMEOUT_S):
                await listener.add_listener(self._channel, self._hear)

            self._expect_company()

            async def recheck() -> NoReturn:
                while True:
                    await self._database.fetch(_NOTIFY, [self._replica], self._channel)
                    await self._database.check(listener)
                    self.pulse.beat()
                    # A notice is lost if its sender dies first, or while we are not listening.
                    await self._look_up(self._waiters)
                    await asyncio.sleep(_RECHECK_S)

            await together(recheck(), self._exchange())

    def _expect_company(self) -> None:
        """Each replica speaks at every recheck, so one that hears nobody can save the notices."""
        self._has_company_until = time.monotonic() + 2 * _RECHECK_S

    def _hear(self, _connection: object, _pid: int, _channel: str, notice: object) -> None:
        sender, *saga_ids = str(notice).split("\n")
        if sender == self._replica:
            return
        self._expect_company()
        if awaited := self._waiters.keys() & saga_ids:
            self._heard |= awaited
            self._has_work.set()

    async def _exchange(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            ended, heard, self._untold, self._heard = self._untold, self._heard, [], set()
            if ended:
                starts = range(0, len(ended), _IDS_A_NOTICE)
                notices = [
                    "\n".join([self._replica, *ended[i : i + _IDS_A_NOTICE]]) for i in starts
                ]
                await self._database.fetch(_NOTIFY, notices, self._channel)
            await self._look_up(heard)

    async def _look_up(self, saga_ids: Iterable[str]) -> None:
        if wanted := list(saga_ids):
            for saga_id, saga in (await self._find(wanted)).items():
                if saga["saga"] is not Saga.RUNNING:
                    self._wake(saga_id, saga)

    def _wake(self, saga_id: str, saga: View | None) -> None:
        for waiter in self._waiters.get(saga_id, ()):
            _release(waiter, saga)


def _release(waiter: Waiter, saga: object) -> None:
    if not waiter.done():
        waiter.set_result(saga)
