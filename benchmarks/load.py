"""A closed-loop HTTP load generator, light enough to share two cores with what it measures."""

import asyncio
import itertools
import json
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Self, cast

import httptools

from benchmarks.books import BenchmarkError, Books
from benchmarks.sweep import Point
from benchmarks.usage import Meter, written_by
from benchmarks.workloads import Cart
from saga_lab.stack.ports import LOOPBACK
from saga_runtime.postgres.database import Connection

Request = Callable[[bytes, bytes], bytes]  # from an order's id and body

STALLED_S = 45
LONGEST_RAMP_S = 1.0


def post(path: bytes, body: bytes, headers: bytes = b"") -> bytes:
    return (
        b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        b"%bContent-Length: %d\r\n\r\n%b" % (path, headers, len(body), body)
    )


class _Client(asyncio.Protocol):
    """One connection, with one order in flight."""

    def __init__(self, load: Load) -> None:
        self._load = load
        self._parser = httptools.HttpResponseParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, _: Exception | None) -> None:
        if self in self._load.clients:
            self._load.fail("it closed a connection")

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, chunk: bytes) -> None:
        self.answer += chunk

    def on_message_complete(self) -> None:
        self._load.on_answer(self)

    def send(self, cart: Cart, request: bytes) -> None:
        self.cart, self.answer, self.sent_at = cart, b"", time.monotonic()
        self.transport.write(request)


class Load:
    """Each client places its next order when the saga of its last has ended.

    The load stays on between windows. Leaving the block waits for the last sagas, so that `seen`
    holds every order.
    """

    def __init__(self, port: int, request: Request, carts: Sequence[Cart], seen: Books) -> None:
        self.clients: set[_Client] = set()
        self._port, self._request, self._seen = port, request, seen
        self._carts = itertools.cycle(carts)
        self._wanted = 0
        self._latencies_s: list[float] = []
        self._failure: str | None = None
        self._is_reached: Callable[[], bool] = lambda: False
        self._reached = asyncio.Event()
        self._reached_at = (0.0, 0)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error: object, *_: object) -> None:
        try:
            if not error:
                await self._resize(0, ramp_s=0)
        finally:
            while self.clients:
                self.clients.pop().transport.abort()

    async def measure(
        self,
        clients: int,
        seconds: float,
        likely_per_s: float,
        processes: Mapping[str, int],
        postgres: Connection | None = None,
    ) -> Point:
        """A window lasts at least `seconds`, and a whole number of rounds of `clients` sagas.

        Batching makes sagas end in waves, of which a fixed window could catch one too many.
        """
        await self._resize(clients, min(clients / likely_per_s / 2, LONGEST_RAMP_S))
        ended = self._latencies_s = []
        opened_at, first = await self._until(lambda: len(ended) >= clients)  # a round to settle
        meter = Meter(processes)
        before = await written_by(postgres) if postgres else (0, 0)
        closed_at, last = await self._until(
            lambda: (len(ended) - first) % clients == 0 and time.monotonic() >= opened_at + seconds,
            seconds,
        )
        cpu_s, peak_mb = meter.read()
        after = await written_by(postgres) if postgres else (0, 0)
        ranked = sorted(ended[first:last])
        return Point(
            clients,
            per_s=len(ranked) / (closed_at - opened_at),
            p50_ms=1000 * ranked[len(ranked) // 2],
            p99_ms=1000 * ranked[len(ranked) * 99 // 100],
            window_s=closed_at - opened_at,
            cpu_ms={name: 1000 * used_s / len(ranked) for name, used_s in cpu_s.items()},
            peak_mb=peak_mb,
            wal_bytes=(after[0] - before[0]) / len(ranked),
            commits=(after[1] - before[1]) / len(ranked),
        )

    def on_answer(self, client: _Client) -> None:
        if not _ends_rightly(client.cart, client.answer):
            return self.fail(f"an order had the wrong answer: {client.answer[:500]!r}")
        self._latencies_s.append(time.monotonic() - client.sent_at)
        self._seen.enter(client.cart)
        if len(self.clients) > self._wanted:
            self.clients.discard(client)
            client.transport.close()
        else:
            self._place(client)
        if not self._reached.is_set() and self._is_reached():
            self._reached_at = time.monotonic(), len(self._latencies_s)
            self._reached.set()
        return None

    def fail(self, why: str) -> None:
        self._failure = self._failure or why
        self._reached.set()

    def _place(self, client: _Client) -> None:
        cart, order_id = next(self._carts), secrets.token_hex(8).encode()
        client.send(cart, self._request(order_id, cart.body(order_id)))

    async def _resize(self, clients: int, ramp_s: float) -> None:
        """Newcomers start one by one, or they would move as one wave."""
        self._wanted, loop = clients, asyncio.get_running_loop()
        if len(self.clients) > clients:
            await self._until(lambda: len(self.clients) == clients)
        connecting = (
            loop.create_connection(lambda: _Client(self), LOOPBACK, self._port)
            for _ in range(clients - len(self.clients))
        )
        newcomers = [client for _, client in await asyncio.gather(*connecting)]
        self.clients.update(newcomers)
        started_at = time.monotonic()
        for number, client in enumerate(newcomers):
            if (early_s := started_at + ramp_s * number / len(newcomers) - time.monotonic()) > 0:
                await asyncio.sleep(early_s)
            self._place(client)

    async def _until(self, is_reached: Callable[[], bool], due_s: float = 0) -> tuple[float, int]:
        """The time, and the count of sagas, at the first answer after which `is_reached`."""
        if not self._failure:
            self._is_reached = is_reached
            self._reached.clear()
            try:
                await asyncio.wait_for(self._reached.wait(), due_s + STALLED_S)
            except TimeoutError:
                self.fail(f"it stalled for {STALLED_S} s")
        if self._failure:
            raise BenchmarkError(self._failure)
        return self._reached_at


def _ends_rightly(cart: Cart, answer: bytes) -> bool:
    try:
        order = json.loads(answer)
        ending = order["saga"], order["failed_step"]
    except ValueError, KeyError:
        return False
    return bool(ending == ("FAILED" if cart.failed_step else "COMPLETED", cart.failed_step))
