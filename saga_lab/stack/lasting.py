"""The stack of `saga up`, whose data and settings last from one run to the next."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from saga_lab.stack.databases import provision
from saga_lab.stack.env_file import choose_access, update_env_file
from saga_lab.stack.fleet import ServiceProcess, port_setting
from saga_lab.stack.folder import claim, switch_to
from saga_lab.stack.local import DEFAULT_TOPIC, LocalStack
from saga_lab.stack.ports import free_port
from saga_plan.participants import find_all
from saga_runtime.app import App, load_app
from saga_runtime.settings import read_env_file, setting

_WATCH_EVERY_S = 0.25


@dataclass(frozen=True)
class LastingStack:
    app: App
    stack: LocalStack
    services: ServiceProcess | None
    env_file: Path

    @property
    def sandbox_notices(self) -> list[str]:
        """From the log, as only a service knows which provider it has."""
        log = self.services.output() if self.services else ""
        return re.findall(r'"(using the sandbox [^"]*)"', log)

    async def watch(self) -> NoReturn:
        """Raises when a server or the services die. The console may, as no saga needs it."""
        while True:
            for process in (*self.stack.servers, self.services):
                if process and not process.is_running:
                    raise process.failure()
            await asyncio.sleep(_WATCH_EVERY_S)


@asynccontextmanager
async def lasting_stack(
    directory: Path, participants: Sequence[str], *, infra_only: bool, rebind: bool, cdc: bool
) -> AsyncIterator[LastingStack]:
    """`participants` are import paths: each gets a database and a port, but is not started."""
    env_file = directory / "env"
    with claim(directory):
        app = load_app(read_env_file(env_file) | dict(os.environ))
        guests = [package.name for package in find_all(participants, {"SAGA_APP": app.module})]
        namespace = switch_to(app, directory)
        topic = f"{DEFAULT_TOPIC}-{namespace}" if namespace else DEFAULT_TOPIC
        saved = {"SAGA_TOPIC": topic} | read_env_file(env_file) | {"SAGA_APP": app.module}
        caller = {k: v for k, v in os.environ.items() if k.startswith("SAGA_") or k in saved}
        access = choose_access(saved, caller, will_bind=not infra_only)
        settings = saved | caller | access
        if rebind:  # to `saga migrate`, no provider would mean no change
            providers = (f"SAGA_{service.upper()}_PROVIDER" for service in app.services)
            settings |= {name: "sandbox" for name in providers if not setting(settings, name)}
        prefix = f"{namespace}_" if namespace else ""
        async with LocalStack(directory, settings, rebind=rebind, prefix=prefix, cdc=cdc) as stack:
            access |= await provision(stack.postgres.admin_dsn, guests, prefix)
            ports = map(port_setting, guests)
            access |= {name: saved.get(name) or str(free_port()) for name in ports}
            stack.env |= access
            services = None if infra_only else await stack.fleet.run(*app.services, relay=not cdc)
            if services:
                await stack.fleet.console()
            update_env_file(env_file, stack.addresses | access)
            yield LastingStack(app, stack, services, env_file)
