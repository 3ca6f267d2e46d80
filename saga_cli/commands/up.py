"""`saga up`: a lasting local stack."""

import asyncio
import json
import shlex
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Annotated

import typer

from saga_lab.examples import example_body, openings
from saga_lab.stack import run_until_signalled
from saga_lab.stack.lasting import LastingStack, lasting_stack
from saga_runtime import Plan

DEFAULT_DIRECTORY = Path(".saga")

app = typer.Typer()


@app.command()
def up(
    directory: Annotated[
        Path, typer.Option("--dir", file_okay=False, help="Where data, logs and settings are kept.")
    ] = DEFAULT_DIRECTORY,
    infra_only: Annotated[
        bool, typer.Option("--infra-only", help="Start Postgres and Kafka, but no service.")
    ] = False,
    participants: Annotated[
        list[str] | None,
        typer.Option(
            "--with", help="The import path of a participant to give a database and a port."
        ),
    ] = None,
    rebind: Annotated[
        bool,
        typer.Option("--rebind", help="As for `saga migrate`: change the topic or a provider."),
    ] = False,
    cdc: Annotated[
        bool, typer.Option("--cdc", help="Publish the outboxes through Debezium, with no relay.")
    ] = False,
) -> None:
    """Run Postgres, Kafka and the app's services on this machine, until Ctrl-C."""
    starting = lasting_stack(
        directory, participants or [], infra_only=infra_only, rebind=rebind, cdc=cdc
    )
    asyncio.run(run_until_signalled(_serve(directory, starting)))


async def _serve(directory: Path, starting: AbstractAsyncContextManager[LastingStack]) -> None:
    print(f"Starting in {directory.absolute()}", flush=True)
    async with starting as running:
        print(*_summary(running), "ready", sep="\n", flush=True)
        await running.watch()


def _summary(running: LastingStack) -> Iterator[str]:
    stack, services, env_file = running.stack, running.services, running.env_file
    places = [
        ("Postgres", f"127.0.0.1:{stack.postgres.port}"),
        ("Kafka", stack.kafka.bootstrap),
        ("settings", f"{env_file} (holds the tokens)"),
    ]
    if stack.connect:
        places.insert(2, ("Debezium", str(stack.connect.log_path)))
    if approvers := stack.env.get("SAGA_APPROVERS"):
        places.append(("approvers", approvers))
    if services:
        places += [(service, f"{services.url(service)}/docs") for service in services.ports]
        places += [("console", each.url("console")) for each in stack.fleet.running("console")]
        places.append(("log", str(services.log_path)))
    yield from (f"  {name:<10} {place}" for name, place in places)
    yield from running.sandbox_notices
    if stack.connect and not services:
        names = " ".join(running.app.services)
        yield f"Debezium publishes the outboxes, so use: saga run {names} --no-relay"
    if env_file.absolute() != DEFAULT_DIRECTORY.absolute() / "env":
        export = f"export SAGA_ENV_FILE={shlex.quote(str(env_file.absolute()))}"
        yield f"For other `saga` commands: {export}"
    for plan in running.app.main_plans:
        # An implied plan is started through routes of its own.
        if services and not any(version.is_implied for version in plan.versions):
            yield from _how_to_start(plan, services.url(plan.owner), env_file)


def _how_to_start(plan: Plan, url: str, env_file: Path) -> Iterator[str]:
    body = {"saga_id": f"{plan.name}-1"} | example_body(openings(plan)[0])
    yield f"To start a saga of the plan {plan.name}, in another terminal:"
    yield f"  . {shlex.quote(str(env_file.absolute()))}"
    yield f'  curl {url}/sagas/{plan.name} -H "Authorization: Bearer $SAGA_API_TOKEN" \\'
    yield "    -H 'Content-Type: application/json' -H 'Prefer: wait=10' \\"
    yield f"    -d {shlex.quote(json.dumps(body))}"
    yield f"  saga trace {body['saga_id']}"
