from typing import Annotated

import typer

from saga_ops.starting import start_relays
from saga_runtime.engine.process import run_process
from saga_runtime.settings import read_environment

app = typer.Typer()


@app.command()
def relay(
    services: Annotated[list[str], typer.Argument(help="Whose outboxes to publish.")],
) -> None:
    """Run relays on their own. One is active for each outbox, and any others stand by."""
    env = read_environment()
    run_process(env, lambda: start_relays(env, services))
