import asyncio
from typing import Annotated

import typer

from saga_cli.console import console
from saga_cli.trace.story import trace_order
from saga_cli.trace.timeline import timeline
from saga_runtime.settings import read_environment

app = typer.Typer()


@app.command()
def trace(
    order_id: str,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show an order's events, read from the topic."""
    story = asyncio.run(trace_order(read_environment(), order_id))
    if as_json:
        print(story.model_dump_json(indent=2, ensure_ascii=True))
    else:
        console().print(timeline(story))
