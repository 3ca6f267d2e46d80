"""Makes provider calls, many at once, outside any transaction and outside the consumer's loop."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Generic, NoReturn

import asyncpg

from saga_runtime.batch import Batch
from saga_runtime.decision import Call, CallContext, S
from saga_runtime.errors import describe
from saga_runtime.health import Pulse, backoff_s
from saga_runtime.inputs import CallResult
from saga_runtime.store import CALL_LEASE_S, Store
from saga_runtime.stored import parse_call, parse_state
from saga_runtime.telemetry import tracer_for
from saga_runtime.writer import Writer

# Room for some 5,000 ordinary calls in flight. The rest wait in the database.
_ROOM_BYTES = 12_000_000
_CALL_BYTES = 2000
_CALL_TIMEOUT_S = 120
_RETRY_CAP_S = 30
_CLAIM_LIMIT = 500
_SWEEP_S = 0.5
_NO_SPAN = nullcontext()

_CLAIM = f"""
    UPDATE {{table}} t SET call_due_at = now() + interval '{CALL_LEASE_S} s'
    WHERE order_id = ANY(ARRAY(
        SELECT order_id FROM (
            SELECT *, sum(size_bytes + {_CALL_BYTES}) OVER (ROWS UNBOUNDED PRECEDING) AS so_far
            FROM (SELECT order_id, size_bytes FROM {{table}} WHERE call_due_at <= now()
                  ORDER BY call_due_at LIMIT {_CLAIM_LIMIT} FOR UPDATE SKIP LOCKED) due
        ) sized WHERE so_far <= $1))
    RETURNING row_to_json(t), call, call_fields, call_version, size_bytes, traceparent, call_tries
"""
_POSTPONE = """
    UPDATE {table} SET (call_due_at, call_tries, call_error) = (
        SELECT now() + delay_s * interval '1 s', tries, coalesce(error, call_error)
        FROM jsonb_to_record($1::jsonb -> order_id) AS next (delay_s float8, tries int, error text))
    WHERE order_id = ANY(ARRAY(
        SELECT order_id FROM {table} WHERE order_id = ANY($2) FOR UPDATE SKIP LOCKED))
      AND call = $1::jsonb -> order_id ->> 'call'
"""


@dataclass(frozen=True)
class Provider(Generic[S]):
    name: str
    # Returns the call's final outcome, or raises if that is unknown. It must be safe to repeat.
    perform: Callable[[Call, S, CallContext], Awaitable[object]]
    close: Callable[[], Awaitable[None]] | None = None  # awaited after its last call


@dataclass(slots=True)
class _Flight(Generic[S]):
    state: S
    call: Call
    call_version: int | None
    size_bytes: int
    traceparent: str | None
    tries: int = 0
    is_repeat: bool = False
    error: str | None = None
    started_at: float = field(default_factory=time.monotonic)


class Caller(Generic[S]):
    """Whoever commits a call makes it at once. Should that replica die, another claims the call."""

    def __init__(self, store: Store[S], writer: Writer[S], provider: Provider[S]) -> None:
        self.pulse = Pulse(store.rules.service, "calls")
        self._store = store
        self._writer = writer
        self._perform, self._close = provider.perform, provider.close
        self._tracer = tracer_for(store.rules.service)
        self._flights: dict[str, _Flight[S]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._room_bytes = _ROOM_BYTES
        self._is_stopping = False
        writer.on_commit.append(self._start_committed)

    async def run(self) -> NoReturn:
        try:
            await self.pulse.keep_running(self._sweep)
        finally:
            self._is_stopping = True
            try:
                await asyncio.gather(*self._tasks)
            finally:
                if self._close:
                    await self._close()

    def _start_committed(self, batch: Batch[S]) -> None:
        for order_id, change in batch.changes.items():
            row = batch.rows[order_id]
            if change.call_changed and row.call and not row.call.wait_s:
                self._start(
                    _Flight(row.state, row.call, row.call_version, row.size_bytes, row.traceparent)
                )

    def _start(self, flight: _Flight[S]) -> None:
        if self._room_bytes > 0 and not self._is_stopping:
            self._room_bytes -= flight.size_bytes + _CALL_BYTES
            self._flights[flight.state.order_id] = flight
            self._tasks.add(task := asyncio.create_task(self._fly(flight)))
            task.add_done_callback(self._tasks.discard)

    async def _fly(self, flight: _Flight[S]) -> None:
        order_id = flight.state.order_id
        request = CallContext(flight.call.key(order_id), flight.is_repeat)
        try:
            async with asyncio.timeout(_CALL_TIMEOUT_S):
                with self._span(flight):
                    outcome = await self._perform(flight.call, flight.state, request)
            await self._writer.submit(
                CallResult(order_id, outcome, flight.call, flight.call_version)
            )
        except Exception as error:
            flight.error = describe(error)
            flight.tries += 1
            self.pulse.retries += 1
            self.pulse.log.warning(
                "outcome unknown", order_id=order_id, call=str(flight.call), cause=flight.error
            )
        else:
            self._land(flight)
        finally:
            self._room_bytes += flight.size_bytes + _CALL_BYTES

    def _span(self, flight: _Flight[S]) -> AbstractContextManager[None]:
        if not self._tracer:
            return _NO_SPAN
        return self._tracer.calling(flight.call, flight.state.order_id, flight.traceparent)

    def _land(self, flight: _Flight[S]) -> None:
        # The order's next call may already have taken its place.
        if self._flights.get(flight.state.order_id) is flight:
            del self._flights[flight.state.order_id]

    async def _sweep(self) -> None:
        await self._postpone()
        claimed = await self._fetch(_CLAIM, self._room_bytes)
        rules = self._store.rules
        for stored, call, fields, *rest in claimed:
            flight = _Flight(parse_state(rules, stored), parse_call(rules, call, fields), *rest)
            flight.is_repeat = True
            ours = self._flights.get(flight.state.order_id)
            if not ours or ours.error or ours.call_version != flight.call_version:
                self._start(flight)
        self.pulse.beat()
        await asyncio.sleep(0 if len(claimed) == _CLAIM_LIMIT else _SWEEP_S)

    async def _postpone(self) -> None:
        """Renews the lease of each slow call, and schedules the next try of each failed one."""
        slow_since = time.monotonic() - CALL_LEASE_S / 3
        due = [f for f in self._flights.values() if f.error or f.started_at < slow_since]
        failed = [flight for flight in due if flight.error]
        schedule = {
            f.state.order_id: {
                "call": str(f.call),
                "tries": f.tries,
                "error": f.error,
                "delay_s": backoff_s(f.tries, cap_s=_RETRY_CAP_S) if f.error else CALL_LEASE_S,
            }
            for f in due
        }
        if schedule:
            await self._fetch(_POSTPONE, json.dumps(schedule), schedule.keys())
        for flight in failed:
            self._land(flight)

    async def _fetch(self, sql: str, *args: object) -> list[asyncpg.Record]:
        return await self._store.database.fetch(sql.format(table=self._store.table), *args)
