import asyncio
import sys
from typing import Annotated

import typer

from saga_ops.client import Client, Json, Problem
from saga_runtime.errors import UserError
from saga_runtime.settings import read_environment
from saga_runtime.values import printable

app = typer.Typer()


@app.command()
def erase(
    order_ids: Annotated[list[str] | None, typer.Argument()] = None,
    older_than_days: Annotated[
        float | None, typer.Option(min=0, help="Every order that ended this long ago.")
    ] = None,
) -> None:
    """Erase the addresses of finished orders from the databases."""
    if bool(order_ids) == (older_than_days is not None):
        raise UserError("give either order ids or --older-than-days")
    wanted: list[Json] = [{"order_id": order_id} for order_id in order_ids or []]
    if not asyncio.run(_erase_all(wanted or [{"older_than_days": older_than_days}])):
        raise typer.Exit(1)


async def _erase_all(wanted: list[Json]) -> bool:
    """Returns whether none was refused."""
    erased, is_whole = {"order": 0, "shipping": 0}, True
    async with Client(read_environment()) as client:
        for which in wanted:
            try:
                for service in erased:
                    erased[service] += await _erase(client, service, which)
            except Problem as problem:
                if problem.status not in (404, 409):
                    raise
                print(printable(f"error: {which['order_id']}: {problem}"), file=sys.stderr)
                is_whole = False
    print(f"Erased from {erased['order']:,} orders and {erased['shipping']:,} shipments.")
    return is_whole


async def _erase(client: Client, service: str, which: Json) -> int:
    page = await client.erase(service, which)
    erased = int(page["erased"])
    while page["next"]:
        page = await client.erase(service, which | {"after": page["next"]})
        erased += page["erased"]
    return erased
