import asyncio
from typing import Annotated

import typer
from pydantic_core import to_json

from saga_cli.console import console
from saga_ops.audit.report import run_audit
from saga_ops.audit.summary import summary
from saga_ops.deployment.checking import require_own_databases
from saga_runtime.settings import read_environment

app = typer.Typer()


@app.command()
def audit(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    provider: Annotated[
        bool, typer.Option("--provider", help="Also reconcile with the providers' records.")
    ] = False,
) -> None:
    """Check every saga, and the plan's own totals, such as money. Exits with 1 on a breach."""
    env = read_environment()
    asyncio.run(require_own_databases(env))
    report = asyncio.run(run_audit(env, with_providers=provider))
    if as_json:
        print(to_json(report.as_json(), indent=2, ensure_ascii=True).decode())
    else:
        console().print(summary(report), soft_wrap=True)
    raise typer.Exit(0 if report.ok else 1)
