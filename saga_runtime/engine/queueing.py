"""What waits for the writer, and what becomes of an item that cannot be written."""

import asyncio
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from saga_runtime.decision import State
from saga_runtime.engine.health import Pulse
from saga_runtime.engine.inputs import (
    Deferral,
    Delivery,
    Input,
    Parking,
    Replay,
    Request,
    Resumption,
)
from saga_runtime.errors import BlockedError, OutageError, describe
from saga_runtime.postgres.store import MAX_BATCH_BYTES
from saga_runtime.protocol.rows import Start

MAX_BATCH = 1000
# Past these, requests are refused. Every other source of items has a bound of its own.
_MAX_WAITING = 20_000
_MAX_WAITING_BYTES = 64_000_000


@dataclass(slots=True)
class Entry[S: State]:
    item: Input | Parking
    done: asyncio.Future[S | None] | None = None

    def fail(self, error: Exception) -> None:
        if self.done and not self.done.done():
            self.done.set_exception(error)


class Queue[S: State]:
    def __init__(self, pulse: Pulse, max_batch: int = MAX_BATCH) -> None:
        self._max_batch = max_batch
        self.pulse = pulse
        self._entries: deque[Entry[S]] = deque()
        self._size_bytes = 0
        self._has_work = asyncio.Event()

    @property
    def is_full(self) -> bool:
        return len(self._entries) >= _MAX_WAITING or self._size_bytes >= _MAX_WAITING_BYTES

    def add(self, items: Iterable[Input | Parking]) -> asyncio.Future[S | None]:
        """Resolves to the state after the last item, once they have all had their turn."""
        for item in items:
            self._entries.append(Entry(item))
            self._size_bytes += item.size_bytes
        done = self._entries[-1].done = asyncio.get_running_loop().create_future()
        self._has_work.set()
        return done

    async def next_batch(self) -> list[Entry[S]]:
        while not self._entries:
            self._has_work.clear()
            self.pulse.rest()
            await self._has_work.wait()
        self.pulse.work()
        entries: list[Entry[S]] = []
        size_bytes = 0
        while self._entries and len(entries) < self._max_batch and size_bytes < MAX_BATCH_BYTES:
            entries.append(entry := self._entries.popleft())
            size_bytes += entry.item.size_bytes
        self._size_bytes -= size_bytes
        return entries

    def take_starts(self) -> list[Entry[S]]:
        starts, others = split_off_starts(self._entries)
        self._entries = deque(others)
        self._size_bytes -= sum(entry.item.size_bytes for entry in starts)
        return starts

    def refuse_requests(self, outage: OutageError) -> None:
        self._entries = deque(without_requests(self._entries, outage))
        self._size_bytes = sum(entry.item.size_bytes for entry in self._entries)


def split_off_starts[S: State](
    entries: Iterable[Entry[S]],
) -> tuple[list[Entry[S]], list[Entry[S]]]:
    """The requests for new sagas, and the others."""
    split: tuple[list[Entry[S]], list[Entry[S]]] = [], []
    for entry in entries:
        item = entry.item
        split[not (isinstance(item, Request) and isinstance(item.message, Start))].append(entry)
    return split


def without_requests[S: State](entries: Iterable[Entry[S]], outage: OutageError) -> list[Entry[S]]:
    """A person or a client is waiting for those, and can send them again."""
    kept = []
    for entry in entries:
        if isinstance(entry.item, Request | Replay):
            entry.fail(type(outage)(*outage.args))
        else:
            kept.append(entry)
    return kept


def without_blocked[S: State](
    entries: Iterable[Entry[S]], order_ids: Collection[str | None], cause: str
) -> list[Entry[S]]:
    """These orders' new events are deferred. Their other items go back to whoever sent them."""
    kept = []
    for entry in entries:
        item = entry.item
        if isinstance(item, Parking) or item.order_id not in order_ids:
            kept.append(entry)
        elif isinstance(item, Delivery) and not isinstance(item, Replay | Resumption):
            kept.append(Entry(Deferral(item.order_id, item.record, cause), entry.done))
        else:
            entry.fail(BlockedError(cause))
    return kept


def given_up[S: State](entry: Entry[S], fault: Exception) -> list[Entry[S]]:
    """An event is parked. Any other item goes back to whoever sent it."""
    match entry.item:
        case Parking():
            raise fault
        case Replay():
            pass
        case Delivery(order_id=order_id, record=record):
            return [Entry(Parking(order_id, record, describe(fault)), entry.done)]
    entry.fail(fault)
    return []
