"""Places a stream of orders, many at once, and reports on them in the file's order."""

import asyncio
import resource
import sqlite3
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing

from checkout.bulk.files import MAX_BODY_BYTES
from checkout.bulk.order_file import OrderLine
from checkout.bulk.outcomes import Result
from checkout.client import CheckoutClient
from saga_ops.client import Problem

MAX_IN_FLIGHT = 512
SPARE_FILES = 32
# How far the reading may run ahead of one slow order.
MAX_UNREPORTED = 20_000
# Any other 4xx is about the token or the address, and would be the answer to every line.
ABOUT_THE_LINE = (400, 409, 413, 422)


async def place_all(
    client: CheckoutClient,
    lines: Iterable[OrderLine],
    wait_s: float,
    report: Callable[[Result], None],
) -> None:
    """Stops at the first fault that is not one line's own, and raises it."""
    slots = asyncio.Semaphore(_in_flight())
    latest: dict[str | None, asyncio.Task[Result]] = {}
    unreported: deque[asyncio.Task[Result]] = deque()

    async def place(line: OrderLine, order_id: str | None) -> Result:
        task = asyncio.current_task()
        assert task is not None
        # Tasks start in the file's order, so lines that share an id queue in that order.
        earlier, latest[order_id] = latest.get(order_id), task
        try:
            if earlier and order_id is not None:
                await earlier
            return await _place_one(client, line, order_id, wait_s)
        finally:
            slots.release()
            if latest.get(order_id) is task:
                del latest[order_id]

    with closing(_Placed()) as placed:
        try:
            async with asyncio.TaskGroup() as group:
                for line in lines:
                    await slots.acquire()
                    unreported.append(group.create_task(place(line, line.order_id())))
                    while unreported and (unreported[0].done() or len(unreported) > MAX_UNREPORTED):
                        report(placed.once(await unreported.popleft()))
                while unreported:
                    report(placed.once(await unreported.popleft()))
        except ExceptionGroup as faults:
            raise faults.exceptions[0] from None


async def _place_one(
    client: CheckoutClient, line: OrderLine, order_id: str | None, wait_s: float
) -> Result:
    if line.body is None:
        return Result(line.number, None, "refused", f"is longer than {MAX_BODY_BYTES:,} bytes")
    try:
        return Result.of(line.number, await client.place(line.body, wait_s), waited=wait_s > 0)
    except Problem as problem:
        if problem.status not in ABOUT_THE_LINE:
            raise
        return Result(line.number, order_id, "refused", problem.detail)


def _in_flight() -> int:
    """Each request in flight holds a socket."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY:
        return MAX_IN_FLIGHT
    return max(1, min(MAX_IN_FLIGHT, files - SPARE_FILES))


class _Placed:
    """The API answers a repeated order as it did the first, which would count its money twice."""

    def __init__(self) -> None:
        # An unnamed database spills to a temporary file, so memory stays flat.
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE placed (id BLOB PRIMARY KEY, line INTEGER) WITHOUT ROWID")

    def once(self, result: Result) -> Result:
        if result.outcome == "refused" or result.order_id is None:
            return result
        key = result.order_id.encode()
        if first := self._db.execute("SELECT line FROM placed WHERE id = ?", (key,)).fetchone():
            return Result(result.line, result.order_id, "duplicate", f"repeats line {first[0]}")
        self._db.execute("INSERT INTO placed VALUES (?, ?)", (key, result.line))
        return result

    def close(self) -> None:
        self._db.close()
