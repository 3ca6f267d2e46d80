"""The one path to the database: whatever is waiting becomes a batch, and commits together."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, Generic, NoReturn

from saga_runtime.decision import S
from saga_runtime.engine.batch import Batch, Row
from saga_runtime.engine.cache import RowCache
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
from saga_runtime.engine.queueing import Entry, Queue, given_up, without_blocked, without_requests
from saga_runtime.engine.tasks import together
from saga_runtime.engine.telemetry import tracer_for
from saga_runtime.errors import BlockedError, BusyError, OutageError
from saga_runtime.postgres.database import TIMEOUT_S
from saga_runtime.postgres.locks import Locks
from saga_runtime.postgres.store import ConflictError, Store

_FAULTS_BEFORE_PARKING = 3
# Each conflict means that another replica committed first, which does not happen so often running.
_CONFLICTS_BEFORE_SPLITTING = 4
_CONFLICTS_BEFORE_PARKING = 20


class _WriteBlockedError(Exception):
    def __init__(self, order_ids: set[str], cause: str) -> None:
        self.order_ids = order_ids  # empty if it is not known whose write it is
        self.cause = cause


class Writer(Generic[S]):
    """Items that were blocked are retried from a second queue, where they hold up no others."""

    def __init__(self, store: Store[S]) -> None:
        service = store.rules.service
        self.pulse = Pulse(service, "writer")
        self.on_commit: list[Callable[[Batch[S]], None]] = []
        self.store = store
        self._tracer = tracer_for(service)
        self._cache = RowCache[S]()
        self._locks = Locks(store)
        self._queue = Queue[S](self.pulse)
        self._retries = Queue[S](Pulse(service, "writer's retries"))

    async def submit(self, item: Input) -> S:
        """The order's state once `item` is durable. Only a request gives up in an outage."""
        if isinstance(item, Request) and self._queue.is_full:
            raise BusyError("too many requests are waiting to be written")
        try:
            state = await self._queue.add([item])
        except BlockedError:
            if isinstance(item, Timeout):  # it falls due again
                raise
            state = await self._retry(item)
        assert state is not None
        return state

    async def deliver(self, items: Sequence[Delivery | Parking]) -> None:
        """Returns when every item has been applied, deferred or parked."""
        if items:
            await self._queue.add(items)

    async def resume(self, item: Resumption | Parking) -> None:
        """Applies or parks a deferred event, or raises `BlockedError`."""
        await self._retries.add([item])

    def forget_rows(self) -> None:
        self._cache = RowCache()

    async def run(self) -> None:
        await together(self._serve(self._queue), self._serve(self._retries))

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

    async def _serve(self, queue: Queue[S]) -> NoReturn:
        while True:
            await self._settle(queue, await queue.next_batch())

    async def _settle(self, queue: Queue[S], entries: list[Entry[S]]) -> None:
        """Outages are retried for ever. Any other error splits the batch, to find its item.

        That item is set aside if it is only blocked, and given up if it is at fault.
        """
        faults = conflicts = 0
        for tries in count():
            if not entries:
                return
            is_alone = len(entries) == 1
            try:
                batch = await self._commit([entry.item for entry in entries], may_assume=not tries)
            except _WriteBlockedError as blocked:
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
                return
            half = len(entries) // 2
            await self._settle(queue, entries[:half])
            entries, conflicts = entries[half:], 0

    async def _commit(self, items: list[Input | Parking], may_assume: bool) -> Batch[S]:
        spans: list[Any] = []
        rows, available, has_history = await self._load(items, may_assume)
        trace = partial(self._tracer.turn, spans) if self._tracer else None
        batch = Batch(self.store.rules, rows, available, trace)
        batch.has_history = has_history
        for item in items:
            batch.apply(item)
        if any(
            not rows[key].version and rows[key].is_assumed for key in rows.keys() - batch.changes
        ):
            raise ConflictError  # with no write, the assumption would go unchecked
        await self._write(batch)
        for span in spans:
            span.end()
        return batch

    async def _load(
        self, items: list[Input | Parking], may_assume: bool
    ) -> tuple[dict[str, Row[S]], dict[str, int], bool]:
        """The items' rows and counters, and whether any stored row had to be read."""
        rules = self.store.rules
        rows: dict[str, Row[S]] = {}
        unread: set[str] = set()
        counter_keys: set[str] = set()
        for item in items:
            if item.order_id and (cached := self._cache.take(item.order_id)):
                rows[item.order_id] = cached
            if isinstance(item, Parking):
                continue  # it needs no row, and the row may be what is at fault
            row = rows.get(item.order_id)
            if row is None and may_assume and getattr(item.message, "comes_first", False):
                rows[item.order_id] = Row(rules.blank(item.order_id), is_assumed=True)
            elif row is None or not _can_use_cached(item, row):
                unread.add(item.order_id)
            counter_keys.update(rules.counters_for(item.message))
        fresh, available = await self.store.read(unread, counter_keys)
        return rows | fresh, available, any(row.version for row in fresh.values())

    async def _write(self, batch: Batch[S]) -> None:
        if order_ids := await self._locks.still_blocked(batch):
            raise _WriteBlockedError(order_ids, self.store.database.lock_wait)
        try:
            await self.store.write(batch)
        except BlockedError as error:
            raise _WriteBlockedError(await self._locks.blocked(batch), str(error)) from None

    def _announce(self, batch: Batch[S], entries: list[Entry[S]]) -> None:
        self._cache.keep(batch.rows.values())
        for listener in self.on_commit:
            listener(batch)
        for entry, state in zip(entries, batch.results, strict=True):
            if entry.done and not entry.done.done():
                entry.done.set_result(state)


def _can_use_cached(item: Input, row: Row[S]) -> bool:
    """A cached row is safe only for an input that writes it, as the write checks its version."""
    return isinstance(item, Delivery) or (isinstance(item, CallResult) and row.awaits(item))
