import asyncio
from typing import Annotated

import typer

from saga_cli.client import Client, Json
from saga_runtime.errors import UserError
from saga_runtime.settings import read_environment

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
    asyncio.run(_erase(wanted or [{"older_than_days": older_than_days}]))


async def _erase(wanted: list[Json]) -> None:
    erased = {"order": 0, "shipping": 0}
    async with Client(read_environment()) as client:
        try:
            for which in wanted:
                for service in erased:
                    after: Json | None = {}
                    while after is not None:
                        page = await client.erase(service, which | after)
                        erased[service] += page["erased"]
                        after = {"after": page["next"]} if page["next"] else None
        finally:
            print(f"Erased from {erased['order']:,} orders and {erased['shipping']:,} shipments.")
