"""Finds the orders in a batch whose write would wait for another session's row lock."""

import time
from collections.abc import Set

from saga_runtime.decision import State
from saga_runtime.engine.batch import Batch
from saga_runtime.postgres.store import Store

_REMEMBER_S = 30
_LOCKED = """
    ARRAY(SELECT * FROM ({rows}) all_rows
          EXCEPT SELECT * FROM ({rows} FOR NO KEY UPDATE SKIP LOCKED) free_rows)
"""


class Locks[S: State]:
    """It remembers which rows were locked, so that later batches need not wait to find out."""

    def __init__(self, store: Store[S]) -> None:
        orders = f"SELECT order_id FROM {store.table} WHERE order_id = ANY($1)"
        find = store.counters.find if store.counters else "SELECT * FROM unnest({keys}) LIMIT 0"
        counters = find.format(keys="$2::text[]")
        self._sql = f"SELECT {_LOCKED.format(rows=orders)}, {_LOCKED.format(rows=counters)}"
        self._database = store.database
        self._orders: set[str] = set()
        self._counters: set[str] = set()
        self._forget_at = 0.0

    async def still_blocked(self, batch: Batch[S]) -> set[str]:
        """Asks the database only if the batch writes a row that was locked lately."""
        if time.monotonic() > self._forget_at:
            self._orders, self._counters = set(), set()
        orders, counters = (
            batch.changes.keys() & self._orders,
            batch.counters.keys() & self._counters,
        )
        return await self._ask(batch, orders, counters) if orders or counters else set()

    async def blocked(self, batch: Batch[S]) -> set[str]:
        """Empty if the lock is gone, or is on some other row, such as one that a trigger writes."""
        return await self._ask(batch, batch.changes.keys(), batch.counters.keys())

    async def _ask(self, batch: Batch[S], orders: Set[str], counters: Set[str]) -> set[str]:
        [found] = await self._database.fetch(self._sql, list(orders), list(counters))
        locked_orders, locked_counters = map(set[str], found)
        self._orders = self._orders.difference(orders) | locked_orders
        self._counters = self._counters.difference(counters) | locked_counters
        self._forget_at = time.monotonic() + _REMEMBER_S
        sharers = {key for key, units in batch.adjusted if not locked_counters.isdisjoint(units)}
        return locked_orders | sharers
