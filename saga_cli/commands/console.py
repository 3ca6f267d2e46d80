from contextlib import closing

import typer

from saga_ops.client import Client
from saga_ops.console.overview import Watcher
from saga_ops.console.routes import create_console
from saga_ops.deployment.checking import require_own_databases
from saga_ops.diagnosis.evidence import Databases
from saga_runtime.engine.process import Stages, run_process
from saga_runtime.settings import Environment, read_environment
from saga_runtime.web.server import Server

app = typer.Typer()


@app.command()
def console() -> None:
    """Serve the web console, on port 8070 by default."""
    env = read_environment()

    async def start() -> Stages:
        await require_own_databases(env)
        return [[_Console(env)]]

    run_process(env, start)


class _Console:
    def __init__(self, env: Environment) -> None:
        self._env = env

    async def run(self) -> None:
        env = self._env
        async with Client(env, retry_s=2) as client:
            with closing(Databases(env)) as databases:
                watcher = Watcher(env, databases)
                pages = create_console(env, client, databases, watcher)
                await watcher.latest()
                await Server(env, "console", pages).run()
