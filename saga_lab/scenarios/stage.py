"""What a scenario plays on."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from saga_lab.routes import SagaAt
from saga_lab.stack import Fleet, ServiceProcess
from saga_ops.client import Client
from saga_runtime import Plan
from saga_runtime.app import App, load_app
from saga_runtime.facts import Driver
from saga_runtime.settings import DriverSettings, Environment

_POLL_S = 0.02


class WrongOutcomeError(Exception):
    pass


@dataclass
class Stage:
    env: Environment
    client: Client
    fleet: Fleet | None = None  # only where the runner owns the processes
    # Ends every id, so that a run on a shared stack touches nothing but its own.
    suffix: str = ""
    placed: dict[str, list[str]] = field(default_factory=dict)  # by the id in the file
    plans: dict[str, Plan] = field(default_factory=dict)  # likewise
    stopped: dict[str, list[ServiceProcess]] = field(default_factory=dict)

    @classmethod
    def shared(cls, env: Environment, client: Client) -> Stage:
        return cls(env, client, suffix=f"-{secrets.token_hex(3)}")

    @property
    def app(self) -> App:
        return load_app(self.env)

    def plan_named(self, name: str | None) -> Plan:
        """With no name, the app's only plan."""
        found = [plan for plan in self.app.main_plans if name in (None, plan.name)]
        if len(found) != 1:
            names = ", ".join(plan.name for plan in self.app.main_plans)
            raise WrongOutcomeError(f"give `plan` one of: {names}")
        return found[0]

    def saga(self, saga_id: str) -> SagaAt:
        if saga_id not in self.plans:
            raise WrongOutcomeError(f"no earlier step started {saga_id}")
        return SagaAt(self.plans[saga_id], self.own(saga_id))

    def own(self, name: str) -> str:
        return name + self.suffix

    async def switch_driver(self, driver: Driver | None) -> None:
        """With None, back to the stack's own."""
        wanted = driver or DriverSettings.read(self.env).driver
        for plan in self.app.plans if self.fleet else ():
            assert self.fleet
            for replica in self.fleet.running(plan.owner):
                if DriverSettings.read(replica.env).driver != wanted:
                    await replica.stop()
                    await self.fleet.run(*replica.ports, env={"SAGA_DRIVER": wanted})

    async def restart(self, service: str) -> None:
        await asyncio.gather(*(process.start() for process in self.stopped.pop(service, [])))


async def eventually(
    observe: Callable[[], Awaitable[Mapping[str, object]]],
    expected: Mapping[str, object],
    within_s: float,
) -> None:
    give_up_at = time.monotonic() + within_s
    while True:
        seen = await observe()
        wrong = [
            f"{name} is {seen[name]!r}, not {value!r}"
            for name, value in expected.items()
            if seen[name] != value
        ]
        if not wrong:
            return
        if time.monotonic() > give_up_at or seen.get("is_final"):
            raise WrongOutcomeError("; ".join(wrong))
        await asyncio.sleep(_POLL_S)
