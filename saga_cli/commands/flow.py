import json
from typing import Annotated, Literal

import typer

from saga_cli.arguments import Participants
from saga_cli.console import console
from saga_plan.asyncapi import asyncapi
from saga_plan.diagram import mermaid
from saga_plan.participants import rulebooks
from saga_plan.table import table

app = typer.Typer()


@app.command()
def flow(
    participants: Participants = None,
    form: Annotated[Literal["table", "mermaid", "asyncapi"], typer.Option("--format")] = "table",
) -> None:
    """Show the plan that the rules add up to."""
    books = rulebooks(participants or [])
    if form == "table":
        console().print(table(books))
    else:
        print(mermaid(books) if form == "mermaid" else json.dumps(asyncapi(books), indent=2))
