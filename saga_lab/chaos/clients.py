"""The clients: they start, signal and cancel sagas, and keep their own record of the answers."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from saga_lab.examples import example_body
from saga_lab.routes import SagaAt
from saga_ops.client import Client, Json, Problem, WrongAnswerError
from saga_runtime import Fact, Plan, Step
from saga_runtime.errors import OutageError
from saga_runtime.protocol.samples import sample_of

PROBE = "probe-"  # begins the id of a saga that measures a recovery, which nothing hinders
HURRIED = "-hurried"  # ends the id of a saga with a short deadline
HURRIED_TIMEOUT_S = 2.0

_HURRIED_SHARE = 0.05
_CANCELLED_SHARE = 0.08
_FOLLOWED_SHARE = 0.1  # whose clients wait for the end, and so hear a verdict
_SIGNALS_REFUSED_SHARE = 0.06
_SIGNALS_LEFT_OUT_SHARE = 0.5  # of the sagas that a deadline or a cancellation will end


class Balancer:
    """As a load balancer would, it sends a request to any replica, until one answers."""

    def __init__(self) -> None:
        self.wrong_answers: list[tuple[str, str]] = []  # (service, answer)
        self.replicas: dict[str, Sequence[Client]] = {}  # by service

    async def ask[T](self, service: str, request: Callable[[Client], Awaitable[T]]) -> T:
        while True:
            try:
                return await request(random.choice(self.replicas[service]))
            except OutageError as outage:
                if isinstance(outage, WrongAnswerError):
                    self.wrong_answers.append((service, str(outage)))
                await asyncio.sleep(random.uniform(0.1, 1))


class Clients:
    def __init__(self, plan: Plan, balancer: Balancer) -> None:
        # For each saga that was accepted, the endings that clients were told or promised.
        self.heard: dict[str, set[str]] = {}
        self._plan = plan
        self._balancer = balancer

    async def run_one(self, saga_id: str, opening: Fact, rng: random.Random) -> None:
        is_hurried, will_cancel = rng.random() < _HURRIED_SHARE, rng.random() < _CANCELLED_SHARE
        saga_id += HURRIED * is_hurried
        await self._start(saga_id, opening)
        await asyncio.gather(
            self._cancel(saga_id, after_s=rng.expovariate(4)) if will_cancel else asyncio.sleep(0),
            self._signal_all(saga_id, opening, rng, will_end_anyway=is_hurried or will_cancel),
        )
        if rng.random() < _FOLLOWED_SHARE:
            await self._follow(saga_id)

    async def see_one_through(self, saga_id: str, opening: Fact) -> None:
        await self._start(saga_id, opening)
        for step in self._signals(opening):
            await self._signal(saga_id, step, None)
        await self._follow(saga_id)

    async def _start(self, saga_id: str, opening: Fact) -> None:
        start = partial(SagaAt(self._plan, saga_id).start, fields=example_body(opening))
        saga = await self._balancer.ask(self._plan.owner, start)
        self.heard[saga_id] = set()
        self._hear(saga_id, saga)

    async def _cancel(self, saga_id: str, after_s: float) -> None:
        await asyncio.sleep(after_s)
        name, pivot = self._plan.owner, self._plan.pivot
        try:
            saga = await self._balancer.ask(name, SagaAt(self._plan, saga_id).cancel)
        except Problem as problem:
            self.heard[saga_id].add("COMPLETED" if problem.status == 409 else problem.detail)
            return
        self._hear(saga_id, saga)
        if not pivot or pivot.undone:  # or else it was only a request, which may come too late
            self.heard[saga_id].add("FAILED")

    async def _signal_all(
        self, saga_id: str, opening: Fact, rng: random.Random, will_end_anyway: bool
    ) -> None:
        for step in self._signals(opening):
            can_fail = step not in self._plan.steps_after_pivot
            if can_fail and will_end_anyway and rng.random() < _SIGNALS_LEFT_OUT_SHARE:
                return
            is_refused = can_fail and rng.random() < _SIGNALS_REFUSED_SHARE
            await asyncio.sleep(rng.expovariate(10))
            await self._signal(saga_id, step, "refused by saga chaos" if is_refused else None)
            if is_refused:
                return

    def _signals(self, opening: Fact) -> list[Step]:
        steps = (step for step in self._plan.steps if step.signal)
        return [step for step in steps if not step.when or step.when(opening)]

    async def _signal(self, saga_id: str, step: Step, refusal: str | None) -> None:
        fields = example_body(sample_of(step.fact, self._plan.examples))
        post = partial(
            SagaAt(self._plan, saga_id).signal, step=step, fields=fields, refusal=refusal
        )
        while True:
            try:
                await self._balancer.ask(step.service, post)
            except Problem as problem:
                if problem.status == 409:  # the saga has gone another way
                    return
                if problem.status != 404:  # which means that the service has yet to hear of it
                    raise
            else:
                return
            await asyncio.sleep(0.25)
            if await self._has_ended(saga_id, wait_s=0):
                return

    async def _follow(self, saga_id: str) -> None:
        while not await self._has_ended(saga_id, wait_s=2):
            pass

    async def _has_ended(self, saga_id: str, wait_s: float) -> bool:
        get = partial(SagaAt(self._plan, saga_id).get, wait_s=wait_s)
        saga = await self._balancer.ask(self._plan.owner, get)
        self._hear(saga_id, saga)
        return bool(saga["saga"] != "RUNNING")

    def _hear(self, saga_id: str, saga: Json) -> None:
        self.heard[saga_id] |= {saga["saga"]} - {"RUNNING"}
