"""The one path to the database: whatever is waiting becomes a batch, and commits together."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Generic, NoReturn

from saga_runtime.batch import Batch, Row
from saga_runtime.cache import RowCache
from saga_runtime.decision import S
from saga_runtime.errors import OutageError, describe
from saga_runtime.health import Pulse
from saga_runtime.inputs import CallResult, Delivery, Input, Parking, Replay, Request
from saga_runtime.store import MAX_BATCH_BYTES, ConflictError, Store
from saga_runtime.telemetry import tracer_for

MAX_BATCH = 1000
_TRIES_BEFORE_PARKING = 3


@dataclass(slots=True)
class _Entry(Generic[S]):
    item: Input | Parking
    done: asyncio.Future[S | None] | None = None


class Writer(Generic[S]):
    def __init__(self, store: Store[S]) -> None:
        self.pulse = Pulse(store.rules.service, "writer")
        self.on_commit: list[Callable[[Batch[S]], None]] = []
        self._store = store
        self._tracer = tracer_for(store.rules.service)
        self._cache = RowCache[S]()
        self._queue: deque[_Entry[S]] = deque()
        self._has_work = asyncio.Event()

    async def submit(self, item: Input) -> S:
        """The order's state once `item` is durable. Only a request gives up in an outage."""
        state = await self._enqueue([item])
        assert state is not None
        return state

    async def deliver(self, items: Sequence[Delivery | Parking]) -> None:
        """Returns when every item has been applied or parked."""
        if items:
            await self._enqueue(items)

    def forget_rows(self) -> None:
        self._cache = RowCache()

    async def run(self) -> NoReturn:
        while True:
            while not self._queue:
                self._has_work.clear()
                self.pulse.rest()
                await self._has_work.wait()
            self.pulse.work()
            await self._settle(self._next_batch())

    def _enqueue(self, items: Iterable[Input | Parking]) -> asyncio.Future[S | None]:
        self._queue.extend(map(_Entry, items))
        done = self._queue[-1].done = asyncio.get_running_loop().create_future()
        self._has_work.set()
        return done

    def _next_batch(self) -> list[_Entry[S]]:
        entries: list[_Entry[S]] = []
        size_bytes = 0
        while self._queue and len(entries) < MAX_BATCH and size_bytes < MAX_BATCH_BYTES:
            entries.append(entry := self._queue.popleft())
            size_bytes += entry.item.size_bytes
        return entries

    async def _settle(self, entries: list[_Entry[S]]) -> None:
        """Errors are sorted by cause, not by count: only a fault in an item ever gives it up."""
        faults = 0
        for tries in count():
            if not entries:
                break
            try:
                batch = await self._commit([entry.item for entry in entries], may_assume=not tries)
            except ConflictError:
                continue
            except OutageError as outage:
                entries = _refuse_requests(entries, outage)
                self._queue = deque(_refuse_requests(self._queue, outage))
                await self.pulse.back_off(outage)
            except Exception as fault:
                if half := len(entries) // 2:
                    await self._settle(entries[:half])
                    entries = entries[half:]
                elif (faults := faults + 1) >= _TRIES_BEFORE_PARKING:
                    entries = _give_up(entries[0], fault)
            else:
                return self._announce(batch, entries)
        return None

    async def _commit(self, items: list[Input | Parking], may_assume: bool) -> Batch[S]:
        rules = self._store.rules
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
        fresh, available = await self._store.read(unread, counter_keys)
        if self._tracer:
            self._tracer.begin_batch()
        batch = Batch(rules, rows | fresh, available, self._tracer.turn if self._tracer else None)
        batch.has_history = any(row.version for row in fresh.values())
        for item in items:
            batch.apply(item)
        if any(not row.version and key not in batch.changes for key, row in rows.items()):
            raise ConflictError  # with no write, the assumption would go unchecked
        await self._store.write(batch)
        return batch

    def _announce(self, batch: Batch[S], entries: list[_Entry[S]]) -> None:
        self.pulse.beat()
        if self._tracer:
            self._tracer.end_batch()
        self._cache.keep(batch.rows.values())
        for listener in self.on_commit:
            listener(batch)
        for entry, state in zip(entries, batch.results, strict=True):
            if entry.done and not entry.done.done():
                entry.done.set_result(state)


def _can_use_cached(item: Input, row: Row[S]) -> bool:
    """Only if a stale row would be found out, which takes a write."""
    return isinstance(item, Delivery) or (isinstance(item, CallResult) and row.awaits(item))


def _refuse_requests(entries: Iterable[_Entry[S]], outage: OutageError) -> list[_Entry[S]]:
    kept = []
    for entry in entries:
        if isinstance(entry.item, Request | Replay):
            _fail(entry, OutageError(*outage.args))
        else:
            kept.append(entry)
    return kept


def _give_up(entry: _Entry[S], fault: Exception) -> list[_Entry[S]]:
    """An event is parked; the others go back to whoever submitted them."""
    match entry.item:
        case Parking():
            raise fault
        case Replay():
            pass
        case Delivery(order_id=order_id, record=record):
            return [_Entry(Parking(order_id, record, describe(fault)), entry.done)]
    _fail(entry, fault)
    return []


def _fail(entry: _Entry[S], error: Exception) -> None:
    if entry.done and not entry.done.done():
        entry.done.set_exception(error)
