import sys
from functools import partial
from typing import Annotated

import typer
import uvloop

from saga_cli.arguments import Services
from saga_ops.recovery import run
from saga_runtime.engine.process import collect_less_garbage, configure_logging
from saga_runtime.settings import read_environment

app = typer.Typer()


@app.command()
def recover(
    services: Services,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what it would do. No SQL or provider is run.")
    ] = False,
    accept_gap: Annotated[
        bool, typer.Option("--accept-gap", help="Go on though the topic has aged out since.")
    ] = False,
) -> None:
    """Bring restored databases forward, from the topic and the providers."""
    configure_logging("error")
    collect_less_garbage()
    options = run.Options(dry_run, accept_gap, partial(print, file=sys.stderr))
    for report in uvloop.run(run.recover(read_environment(), services, options)):
        print(*report.lines(), sep="\n")
