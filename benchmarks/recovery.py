"""How long `saga recover` takes, and in how much memory: `python -m benchmarks.recovery`."""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
import uvloop

from benchmarks.scale import Servers, run_saga
from benchmarks.workloads import small_carts, stock
from checkout import SERVICES
from saga_lab.stack import Kafka, Postgres
from saga_lab.stack.backups import Backup
from saga_ops.audit.report import run_audit


async def _measure(directory: Path, orders: int) -> None:
    """Every database is dumped before the first order, so each has lost them all."""
    async with (
        Postgres(directory / "postgres") as postgres,
        Kafka(directory / "kafka") as kafka,
        Servers(directory, postgres, kafka).shop("recovery") as shop,
    ):
        services = await shop.fleet.run(*SERVICES)
        await shop.client.set_levels(stock())
        dsns = {service: shop.env[f"SAGA_{service.upper()}_DSN"] for service in SERVICES}
        backups = {name: Backup(postgres.admin_dsn, dsn, directory) for name, dsn in dsns.items()}
        await asyncio.gather(*(backup.take() for backup in backups.values()))
        file, carts = directory / "orders.jsonl", small_carts()
        file.write_bytes(b"\n".join(carts[n % len(carts)].body(b"%d" % n) for n in range(orders)))
        await run_saga(shop, "place", file)
        while (before := await run_audit(shop.env)).sagas["in_flight"]:
            await asyncio.sleep(5)
        await services.stop()

        for restored in (*([service] for service in SERVICES), SERVICES):
            await asyncio.gather(*(backups[service].restore() for service in restored))
            took_s, peak_mb = await run_saga(shop, "recover", *restored)
            after = await run_audit(shop.env)
            if not after.ok or (after.sagas, after.stock) != (before.sagas, before.stock):
                raise SystemExit(f"the audit has changed after recovering {restored}")
            print(f"{orders:,} orders, {', '.join(restored)}: {took_s:.0f} s in {peak_mb:.0f} MB")


def main(orders: int = 100_000) -> None:
    with TemporaryDirectory(prefix="saga-recovery-") as directory:
        uvloop.run(_measure(Path(directory), orders))


if __name__ == "__main__":
    typer.run(main)
