"""How cost grows with stored orders, a backlog and a cart's size: `python -m benchmarks.scale`."""

import asyncio
import os
import resource
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import typer
import uvloop

from benchmarks.books import Books
from benchmarks.history import multiply_records, multiply_rows
from benchmarks.load import Load, post
from benchmarks.usage import LOAD_GENERATOR, Meter
from benchmarks.workloads import SKUS, small_carts, stock
from checkout import SERVICES
from checkout.client import CheckoutClient
from checkout.testing import EXAMPLE_ADDRESS
from saga_lab.stack import Fleet, Kafka, Postgres, provision
from saga_lab.stack.local import fresh_settings
from saga_ops.client import Json
from saga_ops.migrate import migrate
from saga_runtime.postgres.database import Database
from saga_runtime.settings import Environment, service_port

_SEED_ORDERS = 1000
_CLIENTS = 2000
_WINDOW_S = 8
_NOWHERE = {**EXAMPLE_ADDRESS, "postal_code": "UNDELIVERABLE"}  # the sandbox refuses its label


class Shop(NamedTuple):
    env: Environment
    fleet: Fleet
    client: CheckoutClient


class Servers(NamedTuple):
    directory: Path
    postgres: Postgres
    kafka: Kafka

    @asynccontextmanager
    async def shop(self, name: str) -> AsyncIterator[Shop]:
        env = fresh_settings() | await provision(self.postgres.admin_dsn, SERVICES, name)
        env |= {"SAGA_KAFKA_BOOTSTRAP": self.kafka.bootstrap, "SAGA_TOPIC": name}
        await migrate(env)
        async with Fleet(env, self.directory / name) as fleet, CheckoutClient(env) as client:
            yield Shop(env, fleet, client)


async def stored(servers: Servers, orders: int) -> None:
    async with servers.shop("small") as small, servers.shop("large") as large:
        for shop, times in ((small, 1), (large, orders // _SEED_ORDERS)):
            services = await shop.fleet.run(*SERVICES)
            await shop.client.set_levels(stock())
            carts = [_order(f"seed-{n}", [sku]) for n, sku in enumerate(SKUS[:_SEED_ORDERS])]
            carts = [cart | {"customer_id": f"seed-{n % 50}"} for n, cart in enumerate(carts)]
            await asyncio.gather(*(shop.client.place(cart, wait_s=60) for cart in carts))
            await services.stop()
            await multiply_rows(shop.env, times)
            await services.start()
            await shop.client.place(_order("stuck", SKUS[:1]) | {"ship_to": _NOWHERE}, wait_s=2)
            await services.stop()
            await multiply_records(shop.env, times, "seed-0")
            await asyncio.sleep(5)  # the copies came far faster than any real traffic
            await services.start()
            await shop.client.order("stuck", wait_s=15)  # for its verdict to be repeated
        for shop, count in ((small, _SEED_ORDERS), (large, orders)):
            trace_s = median([(await run_saga(shop, "trace", f"seed-{n}"))[0] for n in range(5)])
            stuck_s = median([(await run_saga(shop, "trace", "stuck"))[0] for _ in range(5)])
            get_s = median([await _timed(shop.client.order(f"seed-{n}")) for n in range(500)])
            paths = [f"/orders?customer_id=seed-{n}" for n in range(50)]
            lists_s = [await _timed(shop.client.call("order", "GET", path)) for path in paths]
            audit_s, audit_mb = await run_saga(shop, "audit")
            print(
                f"{count:,} orders stored: trace {trace_s:.2f} s, or {stuck_s:.2f} s if stuck,"
                f" GET {get_s * 1000:.2f} ms, audit {audit_s:.1f} s in {audit_mb:.0f} MB,"
                f" a customer's 20 orders {median(lists_s) * 1000:.2f} ms,"
                f" or at worst {max(lists_s) * 1000:.2f} ms"
            )
            await _time_console(shop)
        await _throughput(small)  # for the broker's compiler
        pairs = [(await _throughput(small), await _throughput(large)) for _ in range(3)]
        print("sagas/s, small and large by turns:", *(f"{a:,.0f}/{b:,.0f}" for a, b in pairs))
        print(f"median ratio {median(b / a for a, b in pairs):.2f}")


async def backlog(servers: Servers, orders: int) -> None:
    """Each service in its own process. The orders wait while only the order service runs."""
    async with servers.shop("backlog") as shop:
        processes = dict(
            zip(SERVICES, await asyncio.gather(*map(shop.fleet.run, SERVICES)), strict=True)
        )
        await asyncio.sleep(15)
        meter = Meter({name: process.pid for name, process in processes.items()})
        await asyncio.sleep(20)
        idle_s = sum(used for name, used in meter.read()[0].items() if name != LOAD_GENERATOR)
        print(f"idle: {100 * idle_s / 20:.1f}% of a core, for all four")

        levels = servers.directory / "stock.csv"
        levels.write_text("sku,on_hand\n" + "".join(f"SKU-{n},{10**9}\n" for n in range(100_000)))
        print(
            f"100,000 SKUs imported in {(await run_saga(shop, 'stock', 'import', levels))[0]:.1f} s"
        )

        for name, carts in (
            ("one cart of 1,000 lines", [SKUS]),
            ("1,000 carts of one line", [[s] for s in SKUS]),
        ):
            meter = Meter(
                {"inventory": processes["inventory"].pid, "Postgres": servers.postgres.pid}
            )
            await asyncio.gather(
                *(shop.client.place(_order(f"{name}/{n}", c), 60) for n, c in enumerate(carts))
            )
            cpu_s = meter.read()[0]
            print(
                f"{name}: CPU {cpu_s['inventory']:.2f} s in inventory,"
                f" {cpu_s['Postgres']:.2f} s in Postgres"
            )

        others = [processes[name] for name in SERVICES[1:]]
        await asyncio.gather(*(process.stop() for process in others))
        carts_file, mixed = servers.directory / "orders.jsonl", small_carts()
        carts_file.write_bytes(
            b"\n".join(mixed[n % len(mixed)].body(b"%d" % n) for n in range(orders))
        )
        print(f"{orders:,} orders placed in {(await run_saga(shop, 'place', carts_file))[0]:.0f} s")
        began = time.monotonic()
        await asyncio.gather(*(process.start() for process in others))
        meter, database = (
            Meter({n: p.pid for n, p in processes.items()}),
            Database(shop.env, "order"),
        )
        while await database.fetch(
            "SELECT FROM orders WHERE deadline_at IS NOT NULL ORDER BY deadline_at LIMIT 1"
        ):
            await asyncio.sleep(1)
        database.close()
        peaks = ", ".join(f"{name} {meter.read()[1][name][0]:.0f} MB" for name in SERVICES)
        print(f"the backlog drained in {time.monotonic() - began:.0f} s; peaks: {peaks}")
        await run_saga(shop, "audit")


async def _time_console(shop: Shop) -> None:
    console = await shop.fleet.console()
    lists = ["/", "/orders", "/orders?show=RUNNING", "/orders?q=ab", "/attention"]
    for path in [*lists, "/orders/seed-7", "/orders/stuck"]:
        times_s = []
        for _ in range(7):
            began = time.monotonic()
            if (await shop.client.request("console", "GET", path, admin=True)).status != 200:
                raise SystemExit(f"the console failed on {path}")
            times_s.append(time.monotonic() - began)
        usual_ms, worst_ms = 1000 * median(times_s), 1000 * max(times_s)
        print(f"  console {path}: median {usual_ms:.0f} ms, worst {worst_ms:.0f} ms")
    await console.stop()


async def _throughput(shop: Shop) -> float:
    headers = f"Authorization: Bearer {shop.env['SAGA_API_TOKEN']}\r\nPrefer: wait=60\r\n".encode()
    port = service_port(shop.env, "order")
    async with Load(
        port, lambda _, body: post(b"/orders", body, headers), small_carts(), Books()
    ) as load:
        return (await load.measure(_CLIENTS, _WINDOW_S, _CLIENTS, {})).per_s


async def run_saga(shop: Shop, *arguments: str | Path) -> tuple[float, float]:
    """Runs a command that must succeed. Returns its seconds and its peak MB."""
    began = time.monotonic()
    command = [sys.executable, "-m", "saga_cli", *arguments]
    child = subprocess.Popen(command, env={**os.environ, **shop.env}, stdout=subprocess.DEVNULL)
    meter, peak_mb = Meter({"saga": child.pid}), 0.0
    while True:
        try:
            code = await asyncio.to_thread(child.wait, 1)
            break
        except subprocess.TimeoutExpired:
            peak_mb = max(peak_mb, *meter.read()[1]["saga"])
    if code:
        raise SystemExit(f"saga {arguments[0]} failed")
    return time.monotonic() - began, peak_mb


async def _timed(work: Awaitable[object]) -> float:
    began = time.monotonic()
    await work
    return time.monotonic() - began


def _order(order_id: str, skus: list[str]) -> Json:
    items = [{"sku": sku, "quantity": 1, "unit_price_minor": 10} for sku in skus]
    terms = {"currency": "USD", "payment_method": "pm_card_visa", "ship_to": EXAMPLE_ADDRESS}
    return {"order_id": order_id, "items": items, **terms}


async def _measure(directory: Path, stored_orders: int, waiting_orders: int) -> None:
    async with Postgres(directory / "postgres") as postgres, Kafka(directory / "kafka") as kafka:
        if waiting_orders:
            await backlog(Servers(directory, postgres, kafka), waiting_orders)
        if stored_orders:
            await stored(Servers(directory, postgres, kafka), stored_orders)


def main(stored_orders: int = 1_000_000, waiting_orders: int = 100_000) -> None:
    """Either count may be 0, to leave that half out."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 5 * _CLIENTS), most_files))
    with TemporaryDirectory(prefix="saga-scale-") as directory:
        uvloop.run(_measure(Path(directory), stored_orders, waiting_orders))


if __name__ == "__main__":
    typer.run(main)
