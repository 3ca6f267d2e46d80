"""Orders to place while a fault is injected, and what must be true of them afterwards."""

import asyncio
import sys
import time
from contextlib import asynccontextmanager, contextmanager

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from checkout import SERVICES
from saga_lab.stack import ServiceProcess
from tests.support.orders import body
from tests.support.system import until

STOCK = 1_000_000


async def place(system, sku, count, **fields):
    orders = await asyncio.gather(*(system.client.place(body(sku, **fields)) for _ in range(count)))
    return [order["order_id"] for order in orders]


@asynccontextmanager
async def load(system, sku):
    """Places up to 50 orders a second, and yields the growing list of those accepted."""
    accepted, is_over = [], asyncio.Event()

    async def keep_placing():
        while not is_over.is_set() and len(accepted) < 20_000:
            accepted.extend(await place(system, sku, 5))
            await asyncio.sleep(0.1)

    placing = asyncio.create_task(keep_placing())
    try:
        yield accepted
    finally:
        is_over.set()
        await placing


async def flows(system, sku):
    """Places enough orders to reach every partition, and waits for them all to complete."""
    order_ids = await place(system, sku, 20)
    for order_id in order_ids:
        assert (await system.client.order(order_id, wait_s=60))["saga"] == "COMPLETED"
    return order_ids


async def all_complete(system, sku, order_ids):
    """These are all the orders, each took one unit of `sku`, and nothing is parked."""
    report = await system.settled(timeout_s=120)
    rows = await system.sql("order", "SELECT order_id, saga FROM orders")
    assert dict(rows) == dict.fromkeys(order_ids, "COMPLETED")
    stock = await system.client.stock(sku)
    assert (stock["on_hand"], stock["reserved"]) == (STOCK - len(order_ids), 0)
    assert [report.backlog[service]["parked"] for service in SERVICES] == [0] * len(SERVICES)


async def drained(system, service="order"):
    async def is_empty():
        return not await system.sql(service, "SELECT FROM outbox LIMIT 1")

    await until(is_empty, 60)


async def logs(process, text):
    async def has_logged():
        return text in process.output()

    await until(has_logged)


async def parked(system, service):
    return await system.sql(service, "SELECT * FROM parked_events ORDER BY id")


async def metric(system, service, name, replica=None):
    url = f"{(replica or system.fleet.running(service)[0]).url(service)}/metrics"
    headers = {"Authorization": f"Bearer {system.env['SAGA_API_TOKEN']}"}
    async with aiohttp.ClientSession() as http, http.get(url, headers=headers) as response:
        families = text_string_to_metric_families(await response.text())
    return next(s.value for family in families for s in family.samples if s.name == name)


async def run_patched(system, patch, *arguments, serves=()):
    """Starts `saga ARGUMENTS` after running the Python in `patch`, which plants a fault."""
    process = ServiceProcess(system.fleet, arguments, serves, system.env)
    program = f"{patch}\nfrom saga_cli.main import main\nmain()"
    process._command = [sys.executable, "-c", program, *arguments]
    system.fleet.processes.append(process)
    await process.start()
    return process


@contextmanager
def timed(what):
    """Prints a figure, which `pytest -rP` shows. Tests only bound it generously."""
    started_at = time.monotonic()
    yield
    print(f"{what}: {time.monotonic() - started_at:.1f} s")
