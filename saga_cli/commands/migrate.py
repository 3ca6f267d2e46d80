import asyncio
from typing import Annotated

import typer

from saga_cli import migrate as migration
from saga_runtime.settings import SERVICES, read_environment

app = typer.Typer()


@app.command()
def migrate(
    services: Annotated[
        list[str] | None, typer.Argument(help="Names or import paths. By default, the four.")
    ] = None,
) -> None:
    """Create or upgrade the schemas and the topic. Safe to run twice, or twice at once."""
    print(
        "\n".join(asyncio.run(migration.migrate(read_environment(), services or SERVICES)))
        or "up to date"
    )
