import asyncio
import sys
from typing import Annotated

import typer

from saga_ops.client import Client
from saga_ops.erasing import Erasure
from saga_ops.plans import noun_in
from saga_runtime.errors import UserError
from saga_runtime.settings import Environment, read_environment
from saga_runtime.values import printable

app = typer.Typer()


@app.command()
def erase(
    saga_ids: Annotated[list[str] | None, typer.Argument()] = None,
    older_than_days: Annotated[
        float | None, typer.Option(min=0, help="Every saga that ended this long ago.")
    ] = None,
) -> None:
    """Erase the secrets of sagas that have ended, such as addresses, from the databases."""
    env = read_environment()
    if bool(saga_ids) == (older_than_days is not None):
        raise UserError(f"give either {noun_in(env)} ids or --older-than-days")
    erasure = asyncio.run(_erase(env, saga_ids or [], older_than_days))
    print(erasure)
    raise typer.Exit(1 if erasure.refusals else 0)


async def _erase(env: Environment, saga_ids: list[str], older_than_days: float | None) -> Erasure:
    async with Client(env) as client:
        erasure = Erasure(env, client)
        try:
            for saga_id in saga_ids:
                await erasure.by_id(saga_id)
            if older_than_days is not None:
                await erasure.by_age(older_than_days)
        finally:
            for refusal in erasure.refusals:
                print(printable(f"error: {refusal}"), file=sys.stderr)
    return erasure
