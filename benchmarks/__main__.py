"""Measures sagas a second and their latency through HTTP, on a throw-away local stack."""

import resource
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
import uvloop

from benchmarks.load import run_load
from benchmarks.workloads import SKUS, carts
from saga_cli.audit.report import run_audit
from saga_cli.client import Client
from saga_cli.stack import LocalStack
from saga_runtime.settings import SERVICES


async def measure(directory: Path, client_counts: list[int], seconds: float) -> None:
    async with LocalStack(directory) as stack, Client(stack.env) as client:
        port = (await stack.fleet.run(*SERVICES)).ports["order"]
        await client.set_levels(dict.fromkeys(SKUS, 10**9))
        head = (
            "POST /orders HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"Authorization: Bearer {stack.env['SAGA_API_TOKEN']}\r\nPrefer: wait=60\r\n"
        ).encode()
        requests = (b"%bContent-Length: %d\r\n\r\n%b" % (head, len(b), b) for b in carts(seed=1))
        await run_load(port, requests, 64, warm_up_s=0, seconds=15)  # for the broker's compiler
        results = [await run_load(port, requests, count, 3, seconds) for count in client_counts]
        report = await run_audit(stack.env)
    if not report.ok or report.orders["completed"] != report.orders["total"]:
        raise SystemExit(f"the audit failed, so there are no figures: {report}")
    print("clients  sagas/s  p50 ms  p99 ms")
    for result in results:
        p50, p99 = result.percentile_ms(50), result.percentile_ms(99)
        print(f"{result.clients:>7,}  {result.per_s:>7,.0f}  {p50:>6,.0f}  {p99:>6,.0f}")


def main(clients: str = "1,64,2000", seconds: float = 15) -> None:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 10_240), hard_limit))
    with TemporaryDirectory(prefix="saga-benchmark-") as directory:
        uvloop.run(measure(Path(directory), [int(n) for n in clients.split(",")], seconds))


typer.run(main)
