"""One try at a batch: read its rows, run its rules and handlers, and write the result."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from saga_runtime.decision import State
from saga_runtime.engine.batch import Batch, Row
from saga_runtime.engine.cache import RowCache
from saga_runtime.engine.counts import Counts
from saga_runtime.engine.inputs import CallResult, Delivery, Input, Parking
from saga_runtime.engine.telemetry import tracer_for
from saga_runtime.engine.transacting import SqlHandlers, TransactionLostError
from saga_runtime.errors import BlockedError, HeldBackError
from saga_runtime.postgres.locks import Locks
from saga_runtime.postgres.store import ConflictError, Store

Items = Sequence[Input | Parking]


class WriteBlockedError(Exception):
    def __init__(self, order_ids: set[str], cause: str) -> None:
        self.order_ids = order_ids  # empty if it is not known whose write it is
        self.cause = cause


class Committer[S: State]:
    def __init__(self, store: Store[S]) -> None:
        self.cache = RowCache[S]()
        self._store = store
        self._tracer = tracer_for(store.rules.service)
        self._locks = Locks(store)

    async def commit(
        self, items: Items, may_assume: bool, sql: SqlHandlers[S] | None, epoch: int | None
    ) -> Batch[S]:
        """With `sql`, it may leave the last items for later: the batch's results say how many.

        With `epoch`, it writes only to the database as it was in that epoch.
        """
        counter_keys: set[str] = set()
        spoilers: dict[int, Exception] = {}  # by position: those that took a transaction down
        while True:
            spans: list[Any] = []
            rows, counts, has_history = await self._load(items, may_assume, counter_keys)
            trace = partial(self._tracer.turn, spans) if self._tracer else None
            batch = Batch(self._store.rules, rows, counts, trace)
            batch.has_history = has_history
            try:
                if sql:
                    await _apply_with_sql(batch, items, counts, sql, spoilers)
                else:
                    _apply(batch, items, counts)
                if not counts.unread:
                    await self._write(batch, sql, epoch)
                    break
                counter_keys |= counts.unread  # all of the batch's, so that one more read will do
            except TransactionLostError:
                continue
            finally:
                if sql:
                    await sql.transaction.roll_back()
        for span in spans:
            span.end()
        self.cache.keep(batch.rows.values())
        return batch

    async def _load(
        self, items: Items, may_assume: bool, more_keys: Collection[str]
    ) -> tuple[dict[str, Row[S]], Counts, bool]:
        """The items' rows and counters, and whether any stored row had to be read."""
        rules = self._store.rules
        rows: dict[str, Row[S]] = {}
        unread: set[str] = set()
        counter_keys = set(more_keys)
        for item in items:
            if item.order_id and (cached := self.cache.take(item.order_id)):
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
        counts = Counts(available, counter_keys if self._store.counters else None)
        return rows | fresh, counts, any(row.version for row in fresh.values())

    async def _write(self, batch: Batch[S], sql: SqlHandlers[S] | None, epoch: int | None) -> None:
        rows, database = batch.rows, self._store.database
        if any(
            not rows[key].version and rows[key].is_assumed for key in rows.keys() - batch.changes
        ):
            raise ConflictError  # with no write, the assumption would go unchecked
        if order_ids := await self._locks.still_blocked(batch):
            raise WriteBlockedError(order_ids, database.lock_wait)
        database.require_epoch(epoch)
        try:
            if sql and sql.transaction.is_open:
                await self._store.write(batch, sql.transaction.commit_with)
            else:
                await self._store.write(batch, partial(database.fetch_once, epoch=epoch))
        except BlockedError as error:
            raise WriteBlockedError(await self._locks.blocked(batch), str(error)) from None


def _apply[S: State](batch: Batch[S], items: Items, counts: Counts) -> None:
    for item in items:
        try:
            batch.apply(item)
        except HeldBackError as error:  # raised before the rule has decided anything
            batch.set_aside(item, error)
        except Exception:
            if not counts.unread:  # otherwise it may come of a wrong count, and is decided again
                raise


async def _apply_with_sql[S: State](
    batch: Batch[S],
    items: Items,
    counts: Counts,
    sql: SqlHandlers[S],
    spoilers: dict[int, Exception],
) -> None:
    for position, item in enumerate(items):
        if sql.should_commit:
            return
        if position in spoilers:
            batch.set_aside(item, spoilers[position])
            continue
        take_back = batch.checkpoint(item)
        _apply(batch, [item], counts)
        if isinstance(item, Parking) or counts.unread:
            continue
        try:
            failure = await sql.settle(batch, item)
        except TransactionLostError as lost:
            spoilers[position] = lost.cause
            raise
        if failure:
            take_back()
            batch.set_aside(item, failure)


def _can_use_cached[S: State](item: Input, row: Row[S]) -> bool:
    """A cached row is safe only for an input that writes it, as the write checks its version."""
    return isinstance(item, Delivery) or (isinstance(item, CallResult) and row.awaits(item))
