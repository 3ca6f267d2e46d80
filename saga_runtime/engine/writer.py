"""The one path to the database: whatever is waiting becomes a batch, and commits together."""

import asyncio
import time
from collections.abc import Callable, Sequence
from itertools import count
from typing import NoReturn

from saga_runtime.decision import State
from saga_runtime.engine.batch import Batch
from saga_runtime.engine.cache import RowCache
from saga_runtime.engine.committing import Committer, WriteBlockedError
from saga_runtime.engine.continuity import Continuity
from saga_runtime.engine.health import Pulse, backoff_s
from saga_runtime.engine.inputs import (
    CallResult,
    Delivery,
    Input,
    Parking,
    Request,
    Resumption,
    Timeout,
)
from saga_runtime.engine.queueing import (
    MAX_BATCH,
    Entry,
    Queue,
    given_up,
    split_off_starts,
    without_blocked,
    without_requests,
)
from saga_runtime.engine.tasks import together
from saga_runtime.engine.transacting import MAX_ITEMS, SqlHandlers
from saga_runtime.errors import (
    BlockedError,
    BusyError,
    HeldBackError,
    OutageError,
    ServerChangedError,
)
from saga_runtime.postgres.database import TIMEOUT_S
from saga_runtime.postgres.store import ConflictError, Store

_FAULTS_BEFORE_PARKING = 3
# Each conflict means that another replica committed first, which does not happen so often running.
_CONFLICTS_BEFORE_SPLITTING = 4
_CONFLICTS_BEFORE_PARKING = 20
# A `Transaction` handler that needs longer gets it in the second queue.
_FIRST_TIME_LIMIT_S = 1
# While the database is in doubt: how often new sagas are written, and how long other requests wait.
_DOUBT_TICK_S, _DOUBT_PATIENCE_S = 0.02, 3


class Writer[S: State]:
    """Items that were blocked are retried from a second queue, where they hold up no others."""

    def __init__(self, store: Store[S], continuity: Continuity | None = None) -> None:
        service = store.rules.service
        self.pulse = Pulse(service, "writer", gates_readiness=True)
        self.on_commit: list[Callable[[Batch[S]], None]] = []
        self.store = store
        self._continuity = continuity
        self._committer = Committer(store)
        self._has_sql = any(call.in_transaction for call in store.rules.calls.values())
        max_batch = MAX_ITEMS if self._has_sql else MAX_BATCH
        self._queue = Queue[S](self.pulse, max_batch)
        self._retries = Queue[S](Pulse(service, "writer's retries"), max_batch)

    async def submit(self, item: Input) -> S:
        """The order's state once `item` is durable. Only a request gives up in an outage."""
        if isinstance(item, Request) and self._queue.is_full:
            raise BusyError("too many requests are waiting to be written")
        try:
            state = await self._queue.add([item])
        except BlockedError as error:
            # A deadline falls due again, and waiting gives this replica no newer code.
            if isinstance(item, Timeout) or isinstance(error, HeldBackError):
                raise
            state = await self._retry(item)
        assert state is not None
        return state

    async def deliver(self, items: Sequence[Delivery | Parking]) -> None:
        """Returns when every item has been applied, deferred or parked."""
        if items:
            await self._queue.add(items)

    async def resume(self, item: Resumption | Parking) -> None:
        """Applies or parks a deferred event, or raises `BlockedError` or its handler's error."""
        await self._retries.add([item])

    def forget_rows(self) -> None:
        self._committer.cache = RowCache()

    async def run(self) -> None:
        await together(
            self._serve(self._queue, _FIRST_TIME_LIMIT_S), self._serve(self._retries, TIMEOUT_S)
        )

    async def _retry(self, item: Input) -> S | None:
        """A provider's answer waits for as long as the lock lasts; a client for a few seconds."""
        give_up_at = time.monotonic() + TIMEOUT_S
        tries = 0
        while True:
            await asyncio.sleep(backoff_s(tries := tries + 1, cap_s=1))
            try:
                return await self._retries.add([item])
            except BlockedError:
                if not isinstance(item, CallResult) and time.monotonic() > give_up_at:
                    raise

    async def _serve(self, queue: Queue[S], time_limit_s: float) -> NoReturn:
        sql = SqlHandlers(self.store, time_limit_s) if self._has_sql else None
        try:
            while True:
                await self._settle(queue, await queue.next_batch(), sql)
        finally:
            if sql:
                sql.transaction.close()

    async def _settle(
        self,
        queue: Queue[S],
        entries: list[Entry[S]],
        sql: SqlHandlers[S] | None,
        are_starts: bool = False,
    ) -> None:
        """Outages are retried for ever. Any other error splits the batch, to find its item.

        That item is set aside if it is only blocked, and given up if it is at fault.
        """
        faults = conflicts = 0
        for tries in count():
            if not entries:
                return
            is_alone = len(entries) == 1
            epoch = self._continuity.epoch if self._continuity and not are_starts else None
            try:
                self.store.database.require_epoch(epoch)
                items = [entry.item for entry in entries]
                batch = await self._committer.commit(items, not tries, sql, epoch)
            except ServerChangedError as doubt:
                entries = await self._wait_out(doubt, queue, entries, sql)
                continue
            except WriteBlockedError as blocked:
                if blocked.order_ids or is_alone:
                    order_ids = blocked.order_ids or [entries[0].item.order_id]
                    entries = without_blocked(entries, order_ids, blocked.cause)
                    continue
            except OutageError as outage:
                entries = without_requests(entries, outage)
                queue.refuse_requests(outage)
                await queue.pulse.back_off(outage)
                continue
            except ConflictError as conflict:
                if (conflicts := conflicts + 1) >= _CONFLICTS_BEFORE_PARKING:
                    entries, conflicts = given_up(entries[0], conflict), 0
                if is_alone or conflicts < _CONFLICTS_BEFORE_SPLITTING:
                    continue
            except Exception as fault:
                if is_alone:
                    if (faults := faults + 1) >= _FAULTS_BEFORE_PARKING:
                        entries, faults = given_up(entries[0], fault), 0
                    continue
            else:
                queue.pulse.beat()
                self._announce(batch, entries)
                entries, faults, conflicts = entries[len(batch.results) :], 0, 0
                continue
            half = len(entries) // 2
            await self._settle(queue, entries[:half], sql, are_starts)
            entries, conflicts = entries[half:], 0

    async def _wait_out(
        self,
        doubt: OutageError,
        queue: Queue[S],
        entries: list[Entry[S]],
        sql: SqlHandlers[S] | None,
    ) -> list[Entry[S]]:
        """Nothing is decided until the database is known to be whole. New sagas decide nothing."""
        starts, held = split_off_starts(entries)
        refuse_at = time.monotonic() + _DOUBT_PATIENCE_S
        while True:
            starts += queue.take_starts()
            if time.monotonic() > refuse_at:
                held = without_requests(held, doubt)
                queue.refuse_requests(doubt)
            for first in range(0, len(starts), MAX_BATCH):
                await self._settle(queue, starts[first : first + MAX_BATCH], sql, are_starts=True)
            if not self._continuity or self._continuity.is_certain:
                return held
            queue.pulse.beat()
            starts = []
            await asyncio.sleep(_DOUBT_TICK_S)

    def _announce(self, batch: Batch[S], entries: list[Entry[S]]) -> None:
        for listener in self.on_commit:
            listener(batch)
        for position, error in batch.failures.items():
            entries[position].fail(error)
        for entry, state in zip(entries, batch.results, strict=False):
            if entry.done and not entry.done.done():
                entry.done.set_result(state)
