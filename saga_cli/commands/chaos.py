import asyncio
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Annotated, NoReturn

import typer
from rich.table import Table

from saga_cli.console import console
from saga_lab.chaos.pacing import Options, Tally
from saga_lab.chaos.run import run_chaos
from saga_lab.stack import run_until_signalled
from saga_ops.audit.report import Report
from saga_ops.audit.summary import summary
from saga_runtime.app import App, load_app
from saga_runtime.settings import read_environment, setting

app = typer.Typer()


@app.command()
def chaos(
    sagas: Annotated[int, typer.Option("--sagas", "--orders", min=1, max=1_000_000)] = 2000,
    faults: Annotated[int, typer.Option(min=0, max=10_000)] = 14,
    seed: Annotated[
        int, typer.Option(help="Fixes the sagas and the faults, not their timing.")
    ] = 1,
    at_once: Annotated[int, typer.Option(min=1, max=16, help="Faults that may overlap.")] = 4,
    cdc: Annotated[
        bool, typer.Option("--cdc", help="Use Debezium in place of the relays.")
    ] = False,
) -> None:
    """Kill, freeze and fail a throw-away stack under load, then check that nothing went wrong."""
    subject = load_app(env := read_environment())
    options = Options(sagas, faults, seed, at_once, cdc, setting(env, "SAGA_DRIVER"))
    tally, out = Tally(), console()
    directory = Path(tempfile.mkdtemp(prefix="saga-chaos-"))
    out.print(f"Starting two replicas of each service, in {directory}", soft_wrap=True)
    report = asyncio.run(
        run_until_signalled(_run_with_progress(subject, directory, options, tally))
    )
    if report:
        out.print(_recoveries(tally), f"{tally.provider_faults:,} provider requests failed.\n")
        out.print(summary(report), soft_wrap=True)
    if report and not report.ok:
        out.print(f"The logs and the data are kept in {directory}", soft_wrap=True)
    else:
        shutil.rmtree(directory)
    raise typer.Exit(0 if report and report.ok else 1)


async def _run_with_progress(
    subject: App, directory: Path, options: Options, tally: Tally
) -> Report:
    showing = asyncio.create_task(_show_progress(options, tally))
    try:
        return await run_chaos(subject, directory, options, tally)
    finally:
        showing.cancel()
        print(file=sys.stderr)


async def _show_progress(options: Options, tally: Tally) -> NoReturn:
    started_at = time.monotonic()
    pause_s, ending = (0.5, "\r") if sys.stderr.isatty() else (10, "\n")
    while True:
        await asyncio.sleep(pause_s)
        print(
            f"{time.monotonic() - started_at:4.0f} s "
            f" {tally.started:,}/{options.sagas:,} sagas started,"
            f" {tally.ended:,} ended, {tally.faults_over}/{options.faults} faults survived",
            end=ending,
            file=sys.stderr,
            flush=True,
        )


def _recoveries(tally: Tally) -> Table:
    table = Table("fault", box=None, header_style="dim", pad_edge=False)
    for heading in ("injected", "median recovery", "worst"):
        table.add_column(heading, justify="right")
    for kind, times_s in sorted(tally.recoveries_s.items()):
        table.add_row(kind, str(len(times_s)), f"{median(times_s):.1f} s", f"{max(times_s):.1f} s")
    return table
