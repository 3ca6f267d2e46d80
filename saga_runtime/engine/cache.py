"""The rows that this process wrote last, so that most batches need no read."""

from collections.abc import Iterable

from saga_runtime.decision import State
from saga_runtime.engine.batch import Row

_GENERATION_BYTES = 3_000_000
_ROW_OVERHEAD_BYTES = 200


class RowCache[S: State]:
    """A stale row is harmless: its write fails the version check, and the batch runs again.

    Rows are taken out while a batch uses them, so a failed batch leaves nothing behind.
    Two generations bound the memory with no bookkeeping for each row.
    """

    def __init__(self) -> None:
        self._young: dict[str, Row[S]] = {}
        self._old: dict[str, Row[S]] = {}
        self._young_bytes = 0

    def take(self, order_id: str) -> Row[S] | None:
        if row := self._young.pop(order_id, None):
            self._young_bytes -= row.size_bytes + _ROW_OVERHEAD_BYTES
            return row
        return self._old.pop(order_id, None)

    def keep(self, rows: Iterable[Row[S]]) -> None:
        for row in rows:
            if row.version and row.state.is_open and not row.has_waiting_events:
                self._young[row.state.order_id] = row
                self._young_bytes += row.size_bytes + _ROW_OVERHEAD_BYTES
        if self._young_bytes > _GENERATION_BYTES:
            self._old, self._young, self._young_bytes = self._young, {}, 0
