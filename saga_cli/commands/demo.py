import asyncio

import typer

from saga_cli.commands.scenario import Wanted
from saga_cli.console import console
from saga_lab.scenarios.demo import run_demo
from saga_lab.scenarios.files import load_scenarios
from saga_lab.stack import run_until_signalled
from saga_runtime.app import load_app
from saga_runtime.settings import DriverSettings, read_environment

app = typer.Typer()


@app.command()
def demo(scenarios: Wanted = None) -> None:
    """Run the scenarios on a throw-away Postgres and Kafka, and audit the result."""
    env, out = read_environment(), console()
    subject, driver = load_app(env), DriverSettings.read(env).driver
    chosen = load_scenarios(subject, scenarios or [])
    out.print(f"Starting Postgres, Kafka and the services: {', '.join(subject.services)}…\n")
    all_held = asyncio.run(run_until_signalled(run_demo(subject, chosen, driver, out)))
    raise typer.Exit(0 if all_held else 1)
