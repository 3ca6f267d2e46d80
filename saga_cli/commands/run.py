from typing import Annotated

import typer

from saga_cli.arguments import Services
from saga_ops.starting import start_services
from saga_runtime.engine.process import run_process
from saga_runtime.settings import read_environment

app = typer.Typer()


@app.command()
def run(
    services: Services,
    relay: Annotated[
        bool, typer.Option(help="Run each service's relay here, not in `saga relay` or Debezium.")
    ] = True,
) -> None:
    """Run services in one process, until SIGINT or SIGTERM."""
    env = read_environment()
    run_process(env, lambda: start_services(env, services, with_relays=relay))
