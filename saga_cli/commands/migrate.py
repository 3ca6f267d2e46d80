import asyncio

import typer

from saga_cli import migrate as migration
from saga_runtime.settings import read_environment

app = typer.Typer()


@app.command()
def migrate() -> None:
    """Create or upgrade the schemas and the topic. Safe to run twice, or twice at once."""
    print("\n".join(asyncio.run(migration.migrate(read_environment()))) or "up to date")
