"""`docker compose` on the real compose.yaml, under a project name of its own."""

import asyncio
import json
import os

from saga_lab.stack import free_port
from saga_lab.stack.fleet import port_setting
from saga_lab.stack.ports import is_free
from saga_runtime.settings import default_ports
from tests.support.images import ROOT
from tests.support.orders import unique
from tests.support.system import until


class Compose:
    def __init__(self):
        # The default ports, unless a stack of the developer's has them.
        self.ports = {
            port_setting(service): str(free_port())
            for service, port in default_ports({}).items()
            if not is_free(port)
        }
        ours = ("SAGA_", "COMPOSE_", "NO_RELAY", "WAL_LEVEL")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.env = inherited | self.ports | {"COMPOSE_PROJECT_NAME": unique("saga-checks")}

    async def __call__(self, *arguments, **options):
        return await self.docker("compose", *arguments, **options)

    async def docker(self, *arguments, stdin="", status=0, env=None):
        """Its output. Any other exit status than `status` fails the test."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE)
        child = await asyncio.create_subprocess_exec(
            "docker", *arguments, cwd=ROOT, env=self.env | (env or {}), **pipes
        )
        try:
            out, err = await asyncio.wait_for(child.communicate(stdin.encode()), 600)
        finally:
            if child.returncode is None:
                child.kill()
                await child.wait()
        assert child.returncode == status, (out + err).decode()
        return out.decode()

    async def up(self, *arguments, **options):
        """Returns the output of the scenarios, which must all have held."""
        await self("up", "--detach", *arguments, **options)
        [scenarios] = await self.inspect("scenarios")
        status = await self.docker("wait", scenarios["Id"])
        since = scenarios["State"]["StartedAt"]
        output = await self("logs", "--no-log-prefix", "--since", since, "scenarios")
        assert status.strip() == "0", output
        return output

    async def saga(self, *arguments, **options):
        return await self("run", "--rm", "-T", "saga", *arguments, **options)

    async def inspect(self, *services):
        ids = await self("ps", "--all", "--quiet", *services)
        return json.loads(await self.docker("inspect", *ids.split()))

    async def tokens(self):
        lines = await self("exec", "-T", "order", "cat", "/secrets/tokens/env")
        return dict(line.split("=") for line in lines.split())

    async def sql(self, statement, database="postgres"):
        psql = ["psql", "--username=postgres", "--no-align", "--tuples-only", database]
        return (await self("exec", "-T", "postgres", *psql, "--command", statement)).strip()

    async def settled(self):
        """The audit, once no saga runs and the outboxes are empty. A breach fails the test."""

        async def quiet():
            report = json.loads(await self.saga("audit", "--json"))
            unsent = sum(backlog["unsent"] for backlog in report["backlog"].values())
            return not report["orders"]["in_flight"] and not unsent and report

        return await until(quiet, timeout_s=90)
