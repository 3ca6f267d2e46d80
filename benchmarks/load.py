"""A closed-loop HTTP load generator, light enough to share two cores with what it measures."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import cast

import httptools

_DRAIN_S = 90


@dataclass
class Measure:
    clients: int
    seconds: float
    latencies_s: list[float] = field(default_factory=list)  # of sagas that ended in the window
    endings: Counter[str] = field(default_factory=Counter)  # of every saga, warm-up included

    @property
    def per_s(self) -> float:
        return len(self.latencies_s) / self.seconds

    def percentile_ms(self, percent: float) -> float:
        ranked = sorted(self.latencies_s) or [float("inf")]
        return 1000 * ranked[int(percent / 100 * (len(ranked) - 1))]


class _Client(asyncio.Protocol):
    """One connection with one request in flight. `on_answer` gives the next, or None to stop."""

    def __init__(self, on_answer: Callable[[bytes, float], bytes | None]) -> None:
        self._on_answer = on_answer
        self._parser = httptools.HttpResponseParser(self)
        self._body = b""
        self._sent_at = 0.0
        self.closed = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, _: Exception | None) -> None:
        if not self.closed.done():
            self.closed.set_exception(ConnectionError("the server closed a connection"))

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, chunk: bytes) -> None:
        self._body += chunk

    def on_message_complete(self) -> None:
        if request := self._on_answer(self._body, self._sent_at):
            self.send(request)
        else:
            self.closed.set_result(None)

    def send(self, request: bytes) -> None:
        self._body, self._sent_at = b"", time.monotonic()
        self.transport.write(request)


async def run_load(
    port: int, requests: Iterator[bytes], clients: int, warm_up_s: float, seconds: float
) -> Measure:
    """Each client sends its next order when the saga of its last has ended."""
    measure = Measure(clients, seconds)

    def on_answer(body: bytes, sent_at: float) -> bytes | None:
        now = time.monotonic()
        ending = json.loads(body).get("saga", "ERROR")
        measure.endings[ending] += 1
        if opens_at <= now < opens_at + seconds and ending in ("COMPLETED", "FAILED"):
            measure.latencies_s.append(now - sent_at)
        return next(requests) if now < opens_at + seconds else None

    loop = asyncio.get_running_loop()
    connections = [
        (await loop.create_connection(lambda: _Client(on_answer), "127.0.0.1", port))[1]
        for _ in range(clients)
    ]
    opens_at = time.monotonic() + warm_up_s
    try:
        async with asyncio.timeout(warm_up_s + seconds + _DRAIN_S):
            # Spread out, or the clients would move as one wave.
            for number, connection in enumerate(connections):
                await asyncio.sleep(
                    opens_at - warm_up_s * (1 - number / clients / 2) - time.monotonic()
                )
                connection.send(next(requests))
            await asyncio.gather(*(connection.closed for connection in connections))
    finally:
        for connection in connections:
            connection.closed.cancel()
            connection.transport.close()
    return measure
