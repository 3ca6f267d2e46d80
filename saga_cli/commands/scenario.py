import asyncio
from collections.abc import Sequence
from typing import Annotated

import typer

from saga_cli.console import console
from saga_lab.scenarios.files import Scenario, load_scenarios
from saga_lab.scenarios.runner import play_all, require_sandbox
from saga_lab.scenarios.stage import Stage
from saga_ops.client import Client
from saga_runtime.app import load_app
from saga_runtime.errors import UserError
from saga_runtime.settings import Environment, read_environment

Wanted = Annotated[
    list[str] | None, typer.Argument(help="Names or TOML files. By default, all of the app's.")
]

app = typer.Typer()


@app.command()
def scenario(scenarios: Wanted = None) -> None:
    """Run scenarios against a running stack that has sandbox providers."""
    env = read_environment()
    chosen = load_scenarios(load_app(env), scenarios or [])
    if left_out := [each.name for each in chosen if each.needs_own_stack]:
        print(f"Left out, as only `saga demo` can stop a service: {', '.join(left_out)}\n")
    if len(left_out) == len(chosen):
        raise UserError("no scenario is left to run")
    playable = [each for each in chosen if not each.needs_own_stack]
    raise typer.Exit(0 if asyncio.run(_play(playable, env)) else 1)


async def _play(scenarios: Sequence[Scenario], env: Environment) -> bool:
    async with Client(env) as client:
        await require_sandbox(stage := Stage.shared(env, client))
        return await play_all(scenarios, stage, console())
