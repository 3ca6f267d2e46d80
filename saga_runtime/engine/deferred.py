"""Retries the events that could not be applied yet, each saga's in the order that they came."""

import asyncio
from collections import Counter
from contextlib import suppress
from typing import Any, NoReturn

from saga_runtime import envelope
from saga_runtime.engine.batch import Batch
from saga_runtime.engine.health import Pulse
from saga_runtime.engine.inbox import Inbox
from saga_runtime.engine.inputs import Delivery, Parking, Resumption
from saga_runtime.engine.parking import Parked
from saga_runtime.engine.queueing import MAX_BATCH
from saga_runtime.errors import BlockedError, describe
from saga_runtime.kafka.decoding import decode
from saga_runtime.postgres.database import Database
from saga_runtime.postgres.store import MAX_BATCH_BYTES

_RETRIES_BEFORE_PARKING = 3
_BUSY_S = 0.25
_IDLE_S = 1  # only for events that another replica deferred, as for want of newer code
# The longer an event has waited, the less often it is tried, up to every 2 s. Those of a version
# that this replica lacks are left alone, or it would use up the turns of one that has it.
_CLAIM = f"""
    WITH due AS (
        SELECT id, coalesce(octet_length(value), 0) AS size_bytes FROM deferred_events d
        WHERE retry_at <= now()
          AND NOT EXISTS (SELECT FROM deferred_events WHERE order_id = d.order_id AND id < d.id)
          AND NOT EXISTS (SELECT FROM unnest($1::bytea[]) mark WHERE position(mark IN value) > 0)
        ORDER BY retry_at, id LIMIT {MAX_BATCH} FOR UPDATE SKIP LOCKED)
    UPDATE deferred_events SET retry_at = now() + least((now() - deferred_at) / 4, '2 s')
    WHERE id = ANY(ARRAY(
        SELECT id FROM (
            SELECT id, sum(size_bytes) OVER (ORDER BY id) - size_bytes AS bytes_before FROM due
        ) sized WHERE bytes_before < {MAX_BATCH_BYTES}))
    RETURNING *
"""
_ANY_LEFT = "SELECT true FROM deferred_events ORDER BY id LIMIT 1"
_REMOVE = "DELETE FROM deferred_events WHERE id = ANY($1)"


class DeferredEvents:
    def __init__(self, database: Database, inbox: Inbox) -> None:
        self.pulse = Pulse(database.service, "deferred")
        self._database = database
        self._inbox = inbox
        self._has_news = asyncio.Event()
        self._faults = Counter[int]()

    async def run(self) -> NoReturn:
        await self.pulse.keep_running(self._turn)

    def on_commit(self, batch: Batch[Any]) -> None:
        if batch.deferred:
            self._has_news.set()

    async def _turn(self) -> None:
        self._has_news.clear()
        if not await self._database.fetch_value(_ANY_LEFT):
            self._faults.clear()  # of events that another replica settled
            self.pulse.beat()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), _IDLE_S)
            return
        claimed = await self._database.fetch(_CLAIM, list(self._inbox.versions.lacking))
        due = sorted(map(Parked.of, claimed), key=lambda d: d.id)
        self.pulse.rest()  # a lock may last, and is no fault of this service's
        # A crash before the removal leaves a duplicate, which the step log drops.
        if settled := list(filter(None, await asyncio.gather(*map(self._resume, due)))):
            await self._database.fetch(_REMOVE, settled)
        self.pulse.beat()
        await asyncio.sleep(0 if settled else _BUSY_S)

    async def _resume(self, deferred: Parked) -> int | None:
        """Its id, unless it must wait longer."""
        record, inbox = deferred.record, self._inbox
        if inbox.held_back(record):
            return None
        name = (envelope.header(record.headers, envelope.TYPE) or b"").decode(errors="replace")
        if name not in inbox.types:  # it was kept for newer code, which has no use for it either
            return deferred.id
        item = decode(record, inbox.types)
        if isinstance(item, Delivery):
            item = Resumption(item.order_id, item.message, item.record, item.traceparent)
        writer = inbox.writer_for(record)
        try:
            await writer.resume(item)
        except BlockedError:
            return None
        except Exception as fault:  # of a `Transaction` handler
            self._faults[deferred.id] += 1
            if self._faults[deferred.id] < _RETRIES_BEFORE_PARKING:
                return None
            await writer.resume(Parking(deferred.order_id, record, describe(fault)))
        del self._faults[deferred.id]
        return deferred.id
