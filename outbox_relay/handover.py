"""Rows that this process has just committed, which the relay can send without reading them back.

That keeps an order's events in order only if none of its earlier ones may still be unsent. In any
doubt the relay polls instead, which is always right.
"""

import asyncio
import time
from collections.abc import Sequence
from itertools import islice
from typing import Any

from outbox_relay.outbox import MAX_ROUND_BYTES, Unsent
from saga_runtime.engine.batch import Batch


class Handover:
    def __init__(self, deployment: str) -> None:
        self._deployment = deployment
        self._rows: dict[int, Unsent] = {}
        self._size_bytes = 0
        self._sent_unasked: set[int] = set()  # a poll can see a commit before we hear of it
        self._needs_poll = True
        self._has_news = asyncio.Event()

    def on_commit(self, batch: Batch[Any]) -> None:
        if batch.has_history:  # another process may have written these orders' earlier events
            self._needs_poll = True
        for seq, envelope, image in zip(batch.outbox_seqs, batch.outbox, batch.images, strict=True):
            if seq not in self._sent_unasked:
                self._rows[seq] = Unsent(seq, batch.committed_at, envelope, self._deployment, image)
                self._size_bytes += len(envelope.payload)
        if self._size_bytes > MAX_ROUND_BYTES:
            self.distrust()
        if batch.outbox:
            self._has_news.set()

    async def wait(self, until: float) -> None:
        """Until there is news, or the monotonic clock reaches `until`."""
        if not self._has_news.is_set():
            loop = asyncio.get_running_loop()
            alarm = loop.call_later(until - time.monotonic(), self._has_news.set)
            await self._has_news.wait()
            alarm.cancel()
        self._has_news.clear()

    def rows(self, limit: int) -> list[Unsent]:
        """None at all, if a poll must come first."""
        if len(self._rows) > limit:
            self._has_news.set()
        return [] if self._needs_poll else list(islice(self._rows.values(), limit))

    def cross_off(self, sent: Sequence[Unsent]) -> bool:
        """Returns whether they had all been handed over."""
        others = set()
        for row in sent:
            if self._rows.pop(row.seq, None):
                self._size_bytes -= len(row.envelope.payload)
            else:
                others.add(row.seq)
        self._sent_unasked = others or self._sent_unasked
        if not self._rows and not self._needs_poll:
            self._has_news.clear()
        return not others

    def polling(self) -> None:
        self._needs_poll = False

    def ask_for_poll(self) -> None:
        self._needs_poll = True
        self._has_news.set()

    def distrust(self) -> None:
        """What was handed over may have been sent by another relay, or be too much to keep."""
        self._rows, self._size_bytes = {}, 0
        self.ask_for_poll()
