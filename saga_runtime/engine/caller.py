"""Makes provider calls, many at once, outside any transaction and outside the consumer's loop."""

import asyncio
import json
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from typing import NoReturn

import asyncpg

from saga_runtime.calls import Provider
from saga_runtime.decision import Call, CallContext, Role, State
from saga_runtime.engine.batch import Batch
from saga_runtime.engine.health import Pulse, backoff_s
from saga_runtime.engine.inputs import CallResult
from saga_runtime.engine.stored import parse_call, parse_state
from saga_runtime.engine.telemetry import tracer_for
from saga_runtime.engine.writer import Writer
from saga_runtime.errors import describe
from saga_runtime.postgres.patches import CALL_LEASE_S
from saga_runtime.postgres.store import Store
from saga_runtime.providers.pacing import OrderChangedError, OverloadError, Ticket, current_ticket

# Room for some 5,000 ordinary calls in flight. The rest wait in the database.
_ROOM_BYTES = 12_000_000
_CALL_BYTES = 2000
_CALL_TIMEOUT_S = 120
_RETRY_CAP_S = 30
_CLAIM_LIMIT = 500
_OVERLOAD_RETRY_S = 2
_SWEEP_S = 0.5
_SHARE_OF_TIME_LEFT = 1 / 3  # that one call may wait for its turn; later steps need the rest
_NO_SPAN = nullcontext()

_CLAIM = f"""
    UPDATE {{table}} t SET call_due_at = now() + interval '{CALL_LEASE_S} s'
    WHERE order_id = ANY(ARRAY(
        SELECT order_id FROM (
            SELECT *, sum(size_bytes + {_CALL_BYTES}) OVER (ROWS UNBOUNDED PRECEDING) AS so_far
            FROM (SELECT order_id, size_bytes FROM {{table}}
                  WHERE call_due_at <= now() AND {{is_runnable}}
                  ORDER BY call_due_at LIMIT {_CLAIM_LIMIT} FOR UPDATE SKIP LOCKED) due
        ) sized WHERE so_far <= $1))
    RETURNING order_id, row_to_json(t) AS state, call, call_fields, call_version, call_tries,
              size_bytes, traceparent, created_at, updated_at, now()
"""
_POSTPONE = """
    UPDATE {table} SET (call_due_at, call_tries, call_error) = (
        SELECT now() + delay_s * interval '1 s', tries, coalesce(error, call_error)
        FROM jsonb_to_record($1::jsonb -> order_id) AS next (delay_s float8, tries int, error text))
    WHERE order_id = ANY(ARRAY(
        SELECT order_id FROM {table} WHERE order_id = ANY($2) FOR UPDATE SKIP LOCKED))
      AND call = $1::jsonb -> order_id ->> 'call'
      AND call_version IS NOT DISTINCT FROM ($1::jsonb -> order_id ->> 'version')::int
"""


@dataclass(slots=True)
class _Flight[S: State]:
    state: S
    call: Call
    call_version: int | None
    size_bytes: int
    traceparent: str | None
    ticket: Ticket
    tries: int = 0
    is_repeat: bool = False
    error: str | None = None
    first_retry_s: float = 0.1
    started_at: float = field(default_factory=time.monotonic)


class Caller[S: State]:
    """Whoever commits a call makes it at once. Should that replica die, another claims the call."""

    def __init__(self, store: Store[S], writer: Writer[S], provider: Provider[S]) -> None:
        self.pulse = Pulse(store.rules.service, "calls")
        self._store = store
        self._writer = writer
        self._perform, self._close = provider.perform, provider.close
        self._tracer = tracer_for(store.rules.service)
        self._deployment: str | None = None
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
            if not row.call:
                continue
            if not change.call_changed:
                flight = self._flights.get(order_id)
                if flight and flight.call_version == row.call_version:
                    flight.state = row.state  # a cancelled order may need no turn at all
                    flight.ticket.send_away(OrderChangedError())
            elif not row.call.wait_s:
                now = batch.committed_at
                ticket = _ticket(row.state, row.call, row.created_at, opened_at=now, now=now)
                self._start(
                    _Flight(
                        row.state,
                        row.call,
                        row.call_version,
                        row.size_bytes,
                        row.traceparent,
                        ticket,
                    )
                )

    def _start(self, flight: _Flight[S]) -> None:
        if self._room_bytes > 0 and not self._is_stopping:
            self._room_bytes -= flight.size_bytes + _CALL_BYTES
            self._flights[flight.state.order_id] = flight
            self._tasks.add(task := asyncio.create_task(self._fly(flight)))
            task.add_done_callback(self._tasks.discard)

    async def _fly(self, flight: _Flight[S]) -> None:
        order_id = flight.state.order_id
        try:
            async with asyncio.timeout(_CALL_TIMEOUT_S):
                with self._span(flight):
                    outcome = await self._ask(flight)
            await self._writer.submit(
                CallResult(order_id, outcome, flight.call, flight.call_version)
            )
        except Exception as error:
            flight.error = describe(error)
            flight.tries += 1
            self.pulse.retries += 1
            if isinstance(error, OverloadError):  # by the thousand, and a quick retry cannot help
                flight.first_retry_s = _OVERLOAD_RETRY_S
            else:
                self.pulse.log.warning(
                    "outcome unknown", order_id=order_id, call=str(flight.call), cause=flight.error
                )
        else:
            self._land(flight)
        finally:
            self._room_bytes += flight.size_bytes + _CALL_BYTES

    async def _ask(self, flight: _Flight[S]) -> object:
        if not self._deployment:
            [(self._deployment,)] = await self._fetch("SELECT id FROM saga_deployment")
        key = flight.call.key(flight.state.order_id)
        deployment = self._deployment if flight.call_version else None
        current_ticket.set(flight.ticket)
        while True:
            request = CallContext(key, flight.is_repeat or flight.ticket.has_had_turn, deployment)
            try:
                return await self._perform(flight.call, flight.state, request)
            except OrderChangedError:
                continue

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
        unreadable = {}
        for row in claimed:
            try:
                self._take_over(row)
            except Exception as error:  # as after a rollback, on a row that newer code wrote
                cause = f"its row cannot be read: {describe(error)}"
                self.pulse.log.error("call not made", order_id=row["order_id"], cause=cause)
                call = row["call"], row["call_version"]
                unreadable[row["order_id"]] = _next_try(*call, row["call_tries"] + 1, cause, 1)
        await self._schedule(unreadable)
        self.pulse.beat()
        await asyncio.sleep(0 if len(claimed) == _CLAIM_LIMIT else _SWEEP_S)

    def _take_over(self, row: asyncpg.Record) -> None:
        state = parse_state(self._store.rules, row["state"])
        call = parse_call(self._store.rules, row["call"], row["call_fields"])
        ours, version = self._flights.get(state.order_id), row["call_version"]
        if not ours or ours.error or (ours.call, ours.call_version) != (call, version):
            ticket = _ticket(state, call, row["created_at"], row["updated_at"], row["now"])
            flight = _Flight(state, call, version, row["size_bytes"], row["traceparent"], ticket)
            flight.tries, flight.is_repeat = row["call_tries"], True
            self._start(flight)

    async def _postpone(self) -> None:
        """Renews the lease of each slow call, and schedules the next try of each failed one."""
        slow_since = time.monotonic() - CALL_LEASE_S / 3
        due = [f for f in self._flights.values() if f.error or f.started_at < slow_since]
        failed = [flight for flight in due if flight.error]
        await self._schedule(
            {
                f.state.order_id: _next_try(
                    str(f.call), f.call_version, f.tries, f.error, f.first_retry_s
                )
                for f in due
            }
        )
        for flight in failed:
            self._land(flight)

    async def _schedule(self, next_tries: dict[str, dict[str, object]]) -> None:
        if next_tries:
            await self._fetch(_POSTPONE, json.dumps(next_tries), next_tries.keys())

    async def _fetch(self, sql: str, *args: object) -> list[asyncpg.Record]:
        store = self._store
        sql = sql.format(table=store.table, is_runnable=store.is_runnable)
        return await store.database.fetch(sql, *args)


def _next_try(
    call: str, version: int | None, tries: int, error: str | None, first_retry_s: float
) -> dict[str, object]:
    delay_s = backoff_s(tries, first_retry_s, _RETRY_CAP_S) if error else CALL_LEASE_S
    return {"call": call, "version": version, "tries": tries, "error": error, "delay_s": delay_s}


def _ticket(
    state: object, call: Call, began_at: datetime, opened_at: datetime, now: datetime
) -> Ticket:
    """If the state keeps its order's `timeout_s`, lanes favour orders that can still finish."""
    timeout_s = getattr(state, "timeout_s", None)
    if not timeout_s or call.role not in (Role.HOLD, Role.PIVOT):
        return Ticket()
    left_s = timeout_s - (opened_at - began_at).total_seconds()
    waited_s = (now - opened_at).total_seconds()
    return Ticket(late_at=time.monotonic() - waited_s + left_s * _SHARE_OF_TIME_LEFT)
