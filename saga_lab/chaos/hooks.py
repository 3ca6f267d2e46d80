"""One plan's share of a chaos run, which the plan can add to or replace."""

import random
from contextlib import AsyncExitStack
from typing import ClassVar

from saga_lab.chaos.clients import Balancer, Clients
from saga_lab.chaos.faults import Providers
from saga_lab.examples import openings
from saga_ops.audit.report import Report
from saga_runtime import Fact, Plan
from saga_runtime.settings import Environment


class ChaosHooks:
    """Subclass it as `Hooks` in `<app>.chaos`. Most plans need at most the first three methods."""

    # Services that make calls of their own, outside any handler, which `stand_in` redirects.
    stands_in_for: ClassVar[tuple[str, ...]] = ()

    def __init__(self, plan: Plan, balancer: Balancer, sagas: int, seed: int) -> None:
        self.plan = plan
        self.balancer = balancer
        self.sagas = sagas
        self.seed = seed
        self.clients = Clients(plan, balancer)
        self.providers: list[Providers] = []  # its own stand-ins, for the faults to strike

    async def prepare(self, env: Environment) -> None:
        """Called once the services run, to fill the plan's own tables."""

    def opening(self, saga_id: str, rng: random.Random) -> Fact:
        return rng.choice(openings(self.plan))

    async def check(self, env: Environment, report: Report) -> None:
        """Called last, to check the plan's own books and `record` any breach."""

    async def stand_in(self, scope: AsyncExitStack) -> dict[str, str]:
        """Starts the plan's own stand-ins, and returns the settings that lead to them."""
        return {}

    async def run_one(self, number: int) -> None:
        """Returns once its client has nothing more to send."""
        saga_id, rng = f"{self.plan.name}-{number}", random.Random(f"{self.seed}/{number}")
        await self.clients.run_one(saga_id, self.opening(saga_id, rng), rng)

    async def see_one_through(self, saga_id: str) -> None:
        """Returns when a new saga has ended."""
        await self.clients.see_one_through(saga_id, self.opening(saga_id, random.Random(saga_id)))
