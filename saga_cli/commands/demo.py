import asyncio
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from saga_cli.console import console
from saga_lab.scenarios.files import Scenario, Wanted, load_scenarios
from saga_lab.scenarios.runner import play_all
from saga_lab.scenarios.stage import Stage
from saga_lab.stack import LocalStack, run_until_signalled
from saga_ops.audit.report import run_audit
from saga_ops.audit.summary import summary
from saga_ops.client import Client
from saga_runtime.settings import SERVICES

app = typer.Typer()


@app.command()
def demo(
    scenarios: Wanted = None,
) -> None:
    """Run the scenarios on a throw-away Postgres and Kafka, and audit the result."""
    chosen = load_scenarios(scenarios or [])
    with TemporaryDirectory(prefix="saga-demo-") as directory:
        all_held = asyncio.run(run_until_signalled(_demo(chosen, Path(directory))))
    raise typer.Exit(0 if all_held else 1)


async def _demo(scenarios: Sequence[Scenario], directory: Path) -> bool:
    out = console()
    out.print("Starting Postgres, Kafka and four services, with sandbox providers…\n")
    (ledger := directory / "ledger").mkdir()
    settings = {"SAGA_SANDBOX_LEDGER": str(ledger)}
    async with LocalStack(directory, settings) as stack, Client(stack.env) as client:
        await asyncio.gather(*map(stack.fleet.run, SERVICES))
        as_expected = await play_all(scenarios, Stage(stack.env, client, stack.fleet), out)
        report = await run_audit(stack.env)
    out.print(summary(report), soft_wrap=True)
    return as_expected and report.ok
