import asyncio
from typing import Annotated

import typer
from pydantic_core import to_json, to_jsonable_python

from checkout.audit.report import Report, run_audit
from checkout.audit.summary import summary
from saga_cli.console import console
from saga_ops.deployment.checking import require_own_databases
from saga_runtime.errors import UserError
from saga_runtime.providers.settings import is_chosen
from saga_runtime.settings import Environment, read_environment

app = typer.Typer()


@app.command()
def audit(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    provider: Annotated[
        bool, typer.Option("--provider", help="Also reconcile the payments with the gateway's.")
    ] = False,
) -> None:
    """Check every order, and the totals of money and stock. Exits with 1 on a breach."""
    env = read_environment()
    if provider and not is_chosen(env, "payment", "stripe"):
        raise UserError("--provider needs a real gateway, and SAGA_PAYMENT_PROVIDER is the sandbox")
    asyncio.run(require_own_databases(env))
    report = asyncio.run(run_audit(env))
    counts = _reconcile(env, report) if provider else None
    if as_json:
        fields = to_jsonable_python(report) | ({"provider": counts} if counts else {})
        print(to_json(fields, indent=2, ensure_ascii=True).decode())
    else:
        if counts:
            print("stripe ", ", ".join(f"{n:,} {k.replace('_', ' ')}" for k, n in counts.items()))
        console().print(summary(report), soft_wrap=True)
    raise typer.Exit(0 if report.ok else 1)


def _reconcile(env: Environment, report: Report) -> dict[str, int]:
    from checkout.audit.provider import reconcile  # late, as the SDK is an extra

    return asyncio.run(reconcile(env, report))
