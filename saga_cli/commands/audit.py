import asyncio
from typing import Annotated

import typer
from pydantic_core import to_json

from saga_cli.audit.report import run_audit
from saga_cli.audit.summary import summary
from saga_cli.console import console
from saga_runtime.settings import read_environment

app = typer.Typer()


@app.command()
def audit(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Check every order, and the totals of money and stock. Exits with 1 on a breach."""
    report = asyncio.run(run_audit(read_environment()))
    if as_json:
        print(to_json(report, indent=2, ensure_ascii=True).decode())
    else:
        console().print(summary(report), soft_wrap=True)
    raise typer.Exit(0 if report.ok else 1)
