import asyncio
from typing import Annotated

import typer

from saga_ops import migrate as migration
from saga_ops.deployment.binding import Change
from saga_runtime.errors import UserError
from saga_runtime.settings import read_environment

app = typer.Typer()


@app.command()
def migrate(
    services: Annotated[
        list[str] | None,
        typer.Argument(help="Names or import paths. By default, all of the app's."),
    ] = None,
    rebind: Annotated[
        bool,
        typer.Option(
            "--rebind", help="Move the deployment to the topic and the providers in the settings."
        ),
    ] = False,
    as_copy: Annotated[
        bool,
        typer.Option("--as-copy", help="Make a new deployment of copies of another's databases."),
    ] = False,
) -> None:
    """Create or upgrade the schemas and the topic. Safe to run twice, or twice at once."""
    if rebind and as_copy:
        raise UserError("give either --rebind or --as-copy")
    change = Change.REBIND if rebind else Change.COPY if as_copy else Change.NONE
    done = asyncio.run(migration.migrate(read_environment(), services or (), change))
    print("\n".join(done) or "up to date")
