"""Measures the product beside its peers, on throw-away local servers."""

import gc
import json
import resource
import subprocess
import sys
from collections.abc import Collection
from contextlib import aclosing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
import uvloop
from typer import Option

from benchmarks.contenders import CONTENDERS
from benchmarks.installing import PEER_ENV, peer_python
from benchmarks.isolation import isolate
from benchmarks.report import comparisons, markdown, panels
from benchmarks.results import append_result, read_results
from benchmarks.running import Plan, run_once
from benchmarks.sweep import MOST_CLIENTS
from benchmarks.tables import show_run
from benchmarks.workloads import RETAIL, WORKLOADS
from saga_lab.stack import run_until_signalled
from saga_lab.stack.jars import connect_jars, kafka_jars
from saga_lab.stack.prerequisites import find_java
from saga_runtime.errors import UserError

RESULTS = Path(__file__).with_name("results.jsonl")

app = typer.Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)


@app.command()
def run(
    contenders: Annotated[str, Option(help=f"Some of {','.join(CONTENDERS)}.")] = "",
    workloads: Annotated[str, Option(help=f"Some of {','.join(WORKLOADS)}.")] = "",
    clients: Annotated[str, Option(help="Counts to use in place of a sweep: 64,2000.")] = "",
    seconds: Annotated[float, Option(min=0.1, help="The shortest window.")] = 2,
    warm_up: Annotated[
        float, Option(min=0, help="Seconds of load for a new broker or Connect.")
    ] = 10,
    runs: Annotated[int, Option(min=1)] = 1,
    results: Annotated[Path, Option(help="The JSON lines to add to.")] = RESULTS,
) -> None:
    """Measure and audit each contender. This is the default command."""
    chosen = _chosen(workloads, WORKLOADS)
    plan = Plan(
        contenders=_chosen(contenders, CONTENDERS),
        workloads=[name for name in chosen if name != "retail" or RETAIL.exists()],
        clients=_counts(clients),
        window_s=seconds,
        broker_warm_up_s=warm_up,
    )
    results.touch()
    kinds = [CONTENDERS[name] for name in plan.contenders]
    for kind in kinds:
        kind.install()
    if any(kind.needs_kafka for kind in kinds):
        uvloop.run(kafka_jars(find_java()))
    if any(kind.needs_connect for kind in kinds):
        uvloop.run(connect_jars(find_java()))
    if any(kind.is_peer for kind in kinds):
        isolate()
    if plan.workloads != chosen:
        print(f"Skipping the real carts, as there is no {RETAIL}.", file=sys.stderr)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 4 * MOST_CLIENTS), most_files))
    gc.freeze()  # a pause here would count as a contender's latency
    if not uvloop.run(run_until_signalled(_measure(plan, runs, results))):
        raise typer.Exit(1)


@app.command()
def report(
    results: Annotated[Path, Option(exists=True, dir_okay=False)] = RESULTS,
    runs: Annotated[int, Option(min=1, help="How many of the latest comparisons to take.")] = 3,
    plot: Annotated[Path | None, Option(help="An .svg or .png file to draw.")] = None,
) -> None:
    """Print the medians of several runs as Markdown, and whether each target is met."""
    if not (latest := comparisons(read_results(results))[-runs:]):
        raise UserError(f"{results} has no swept run of both the product and a peer")
    print(markdown(latest))
    if plot:
        command: list[str | Path] = [peer_python(), "-m", "benchmarks.plot", plot]
        subprocess.run(command, input=json.dumps(panels(latest)).encode(), env=PEER_ENV, check=True)


async def _measure(plan: Plan, runs: int, path: Path) -> bool:
    """Returns whether every contender passed its audit."""
    is_clean = True
    for _ in range(runs):
        results = []
        with TemporaryDirectory(prefix="saga-benchmark-") as directory:
            async with aclosing(run_once(plan, Path(directory))) as turns:
                async for result in turns:
                    results.append(result)
                    append_result(path, result)
                    is_clean &= not result.failure
                    verdict = f"NO FIGURES: {result.failure}" if result.failure else "audit clean"
                    print(f"{result.contender}, {result.took_s:.0f} s: {verdict}", file=sys.stderr)
        show_run(results)
    return is_clean


def _chosen(names: str, known: Collection[str]) -> list[str]:
    """In the order of `known`, whatever the order given."""
    wanted = set(names.split(",") if names else known)
    if unknown := wanted - set(known):
        raise UserError(f"there is no {min(unknown)!r}: choose from {', '.join(known)}")
    return [name for name in known if name in wanted]


def _counts(clients: str) -> list[int]:
    counts = clients.split(",") if clients else []
    if not all(count.isdecimal() and 0 < int(count) <= MOST_CLIENTS for count in counts):
        raise UserError(f"--clients takes counts from 1 to {MOST_CLIENTS}, such as 64,2000")
    return list(map(int, counts))


try:
    app(prog_name="scripts/benchmark")
except UserError as error:
    sys.exit(f"benchmark: {error}")
