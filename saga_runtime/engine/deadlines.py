"""Fires deadlines, by the database's clock, once the service has read all that came before."""

import asyncio
import time
from datetime import UTC, datetime
from typing import NoReturn

from saga_runtime.decision import DeadlinePassed, State
from saga_runtime.engine.health import Pulse
from saga_runtime.engine.inputs import Timeout
from saga_runtime.engine.queueing import MAX_BATCH
from saga_runtime.engine.writer import Writer
from saga_runtime.errors import BlockedError, describe
from saga_runtime.kafka.clients import Kafka
from saga_runtime.postgres.store import Store

_CHECK_S = 1
_RETRY_FAILED_S = 30
# A deadline waits behind its order's parked and deferred events: one may be what it is waiting for.
_IS_NEXT = """
    NOT EXISTS (SELECT FROM parked_events WHERE order_id = t.order_id AND resolved_at IS NULL)
    AND NOT EXISTS (SELECT FROM deferred_events WHERE order_id = t.order_id)
    AND order_id NOT IN (SELECT unnest($1::text[])) AND {is_runnable}
"""
_ANY_DUE = f"""
    SELECT now() FROM {{table}} t WHERE deadline_at <= now() AND {_IS_NEXT}
    ORDER BY deadline_at LIMIT 1
"""
_DUE = f"""
    SELECT order_id, version, deadline_at, date_part('epoch', now() - created_at) FROM {{table}} t
    WHERE deadline_at <= $2 AND deadline_at >= $3 AND (deadline_at, order_id) > ($3, $4)
      AND {_IS_NEXT}
    ORDER BY deadline_at, order_id LIMIT {MAX_BATCH}
"""


class Deadlines[S: State]:
    def __init__(self, store: Store[S], writer: Writer[S], kafka: Kafka) -> None:
        self.pulse = Pulse(store.rules.service, "deadlines")
        self._store = store
        self._writer = writer
        self._kafka = kafka
        self._failed: dict[str, float] = {}  # when to try each of these orders again

    async def run(self) -> NoReturn:
        await self.pulse.keep_running(self._check)

    async def _check(self) -> None:
        store, now = self._store, time.monotonic()
        self._failed = {order_id: at for order_id, at in self._failed.items() if at > now}
        any_due = _ANY_DUE.format(table=store.table, is_runnable=store.is_runnable)
        if noticed_at := await store.database.fetch_value(any_due, list(self._failed)):
            # The awaited event may be on the topic, unread, and lag must cancel nothing.
            await self._kafka.wait_until_read(store.rules.service, self.pulse.beat)
            await self._fire(noticed_at)
        self.pulse.beat()
        await asyncio.sleep(_CHECK_S)

    async def _fire(self, due_by: datetime) -> None:
        sql = _DUE.format(table=self._store.table, is_runnable=self._store.is_runnable)
        after = (datetime.min.replace(tzinfo=UTC), "")
        while due := await self._store.database.fetch(sql, list(self._failed), due_by, *after):
            timeouts = (Timeout(row[0], row[1], DeadlinePassed(age_s=row[3])) for row in due)
            await asyncio.gather(*map(self._submit, timeouts))
            after = (due[-1]["deadline_at"], due[-1]["order_id"])
            self.pulse.beat()

    async def _submit(self, timeout: Timeout) -> None:
        try:
            await self._writer.submit(timeout)
        except BlockedError:
            pass  # the next check finds it again
        except Exception as fault:  # the order stays overdue, and the others go on
            self._failed[timeout.order_id] = time.monotonic() + _RETRY_FAILED_S
            self.pulse.log.error("rule failed", order_id=timeout.order_id, cause=describe(fault))
