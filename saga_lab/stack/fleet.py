"""The product's own processes, on whatever Kafka and Postgres the settings name."""

import asyncio
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import aiohttp

from saga_lab.stack.files import make_private_folder
from saga_lab.stack.ports import LOOPBACK, free_port, is_free
from saga_lab.stack.process import Process, ProcessError
from saga_plan.participants import find_all
from saga_runtime.settings import Environment, ProcessSettings, service_port


def port_setting(service: str) -> str:
    return f"SAGA_{service.upper()}_PORT"


class ServiceProcess(Process):
    """One `saga run` or `saga relay`. `ports` holds the port of each service that it serves."""

    def __init__(
        self, fleet: Fleet, arguments: Sequence[str], serves: Sequence[str], env: Environment
    ) -> None:
        log_name = "-".join([str(len(fleet.processes) + 1), *(a.lstrip("-") for a in arguments)])
        super().__init__(
            " ".join(["saga", *arguments]),
            fleet.log_dir / f"{log_name}.log",
            [sys.executable, "-P", "-m", *fleet.entry_point, *arguments],
        )
        self.ports = {service: service_port(env, service) for service in serves}
        self._fleet = fleet
        self._env = env

    @property
    def env(self) -> dict[str, str]:
        """Its settings, with the ports that it really uses."""
        ports = {port_setting(service): str(port) for service, port in self.ports.items()}
        return {**self._env, **ports}

    def url(self, service: str) -> str:
        host = ProcessSettings.read(self._env).host
        host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
        return f"http://{f'[{host}]' if ':' in host else host}:{self.ports[service]}"

    async def _prepare(self) -> None:
        for service, port in self.ports.items():
            if any(replica.ports[service] == port for replica in self._fleet.running(service)):
                self.ports[service] = free_port()
            elif not is_free(port):  # or another program's answer could pass for readiness
                raise ProcessError(f"{port_setting(service)}: port {port} is in use")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SAGA_")}
        # With -P, the child imports what we import, whatever lies in the working directory.
        isolation = {"SAGA_ENV_FILE": os.devnull, "PYTHONPATH": os.pathsep.join(sys.path)}
        self._options = {"env": inherited | self.env | isolation}

    async def _is_ready(self) -> bool:
        if not self.ports:  # a relay on its own
            return '"started"' in self.output()
        try:
            async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as http:
                for service in self.ports:
                    async with http.get(f"{self.url(service)}/readyz?strict=true") as response:
                        response.raise_for_status()
        except aiohttp.ClientError, TimeoutError:
            return False
        return True


class _Command(ServiceProcess):
    async def _is_ready(self) -> bool:
        return True


class Fleet:
    """Starts processes that see only the settings given, and stops them all on exit."""

    def __init__(self, env: Environment, log_dir: Path) -> None:
        self.env = env
        self.log_dir = make_private_folder(log_dir)
        self.processes: list[ServiceProcess] = []
        self.entry_point: Sequence[str] = ("saga_cli",)  # the module to run, and its own arguments

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def run(
        self, *services: str, relay: bool = True, env: Environment | None = None
    ) -> ServiceProcess:
        """Returns once each service is ready. A further replica of one gets a free port."""
        arguments = ["run", *services, *([] if relay else ["--no-relay"])]
        return await self._start(
            arguments,
            [package.name for package in find_all(services, {**self.env, **(env or {})})],
            env,
        )

    async def relay(self, *services: str, env: Environment | None = None) -> ServiceProcess:
        """Returns at once, as a relay has no port on which to say that it is ready."""
        return await self._start(["relay", *services], (), env)

    async def console(self) -> ServiceProcess:
        return await self._start(["console"], ["console"], None)

    def command(self, *arguments: str) -> ServiceProcess:
        """One that ends by itself, and is not started yet."""
        return _Command(self, arguments, (), self.env)

    def running(self, service: str) -> list[ServiceProcess]:
        """The live replicas of `service`, oldest first. A relay on its own is not one."""
        return [p for p in self.processes if service in p.ports and p.is_running]

    async def stop(self) -> None:
        await asyncio.gather(*(process.stop() for process in self.processes))

    async def _start(
        self, arguments: Sequence[str], serves: Sequence[str], overrides: Environment | None
    ) -> ServiceProcess:
        process = ServiceProcess(self, arguments, serves, {**self.env, **(overrides or {})})
        self.processes.append(process)
        await process.start()
        return process
