import json
from typing import Annotated, Literal

import typer

from saga_cli.arguments import ChosenDriver, Participants, app_with, driver_or_setting
from saga_cli.console import console
from saga_plan.asyncapi import asyncapi
from saga_plan.diagram import mermaid
from saga_plan.table import plan_table, rules_table

app = typer.Typer()


@app.command()
def flow(
    participants: Participants = None,
    form: Annotated[Literal["table", "mermaid", "asyncapi"], typer.Option("--format")] = "table",
    driver: ChosenDriver = None,
) -> None:
    """Show each plan: its steps, who does them, and how they are undone."""
    loaded, packages = app_with(participants)
    books = [package.rules for package in packages]
    driver = driver_or_setting(driver)
    if form == "mermaid":
        print(mermaid(loaded.plans, books, driver))
    elif form == "asyncapi":
        print(json.dumps(asyncapi(loaded, books, driver), indent=2))
    else:
        for plan in loaded.plans:
            console().print(plan_table(loaded, plan, driver))
        if books:
            console().print(rules_table(books))
