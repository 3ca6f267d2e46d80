import json
from typing import Annotated, Literal

import typer

from saga_cli.arguments import Participants, app_with
from saga_cli.console import console
from saga_plan.asyncapi import asyncapi
from saga_plan.diagram import mermaid
from saga_plan.table import plan_table, rules_table

app = typer.Typer()


@app.command()
def flow(
    participants: Participants = None,
    form: Annotated[Literal["table", "mermaid", "asyncapi"], typer.Option("--format")] = "table",
) -> None:
    """Show each plan: its steps, who does them, and how they are undone."""
    loaded, packages = app_with(participants)
    books = [package.rules for package in packages]
    if form == "mermaid":
        print(mermaid(loaded.plans, books))
    elif form == "asyncapi":
        print(json.dumps(asyncapi(loaded, books), indent=2))
    else:
        for plan in loaded.plans:
            console().print(plan_table(loaded, plan))
        if books:
            console().print(rules_table(books))
