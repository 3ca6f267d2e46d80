"""Plays every provider of an app, and keeps a ledger that no fault can reach."""

import asyncio
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import StrEnum
from typing import Self

from aiohttp import web
from pydantic import BaseModel

from saga_lab.chaos.clients import PROBE
from saga_lab.chaos.faults import SLOW_ANSWER_S, STORM_SHARE
from saga_lab.stack.ports import LOOPBACK, free_port

_REFUSED_SHARE = 0.05
_NOT_YET_SHARE = 0.1
_CALM_FAILURE_SHARE = 0.01


class Outcome(StrEnum):
    DONE = "done"
    REFUSED = "refused"
    NOT_YET = "not yet"


class Question(BaseModel):
    """One request of a provider call. The answer is an index into `outcomes`."""

    key: str
    saga_id: str
    fact: str
    outcomes: list[Outcome]


class PlayedProvider:
    """Like a real one, it acts once for each idempotency key, and then repeats its answer."""

    def __init__(self, callers: Sequence[str], seed: int) -> None:
        self.callers = callers
        self.failed_requests = 0
        self.effects: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by saga, then fact
        self._seed = seed
        self._answers: dict[str, int] = {}
        self._asked: set[str] = set()
        self._refused: set[tuple[str, str]] = set()
        self._failure_share = _CALM_FAILURE_SHARE
        self._delay_s = 0.0
        self._luck = random.Random(seed)
        self._port = free_port()
        self.url = f"http://{LOOPBACK}:{self._port}/"

    async def __aenter__(self) -> Self:
        app = web.Application()
        app.router.add_post("/", self._serve)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, self._port, backlog=4096).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    def begin_storm(self) -> None:
        self._failure_share = STORM_SHARE

    def end_storm(self, rng: random.Random) -> None:
        self._failure_share = _CALM_FAILURE_SHARE

    def set_slow(self, is_slow: bool) -> None:
        self._delay_s = SLOW_ANSWER_S if is_slow else 0

    def has_refused(self, saga_id: str, escalation: str) -> bool:
        """Whether the escalation is about a refusal that was played here."""
        return (saga_id, escalation.partition(" was refused")[0]) in self._refused

    def answer(self, question: Question) -> int:
        key, outcomes = question.key, question.outcomes
        if key in self._answers:
            return self._answers[key]
        _, _, own_part = key.partition(
            "/"
        )  # without the deployment's id, which each run makes anew
        rng = random.Random(f"{self._seed}/{own_part}")
        is_unlucky, is_unready = rng.random() < _REFUSED_SHARE, rng.random() < _NOT_YET_SHARE
        if is_unready and Outcome.NOT_YET in outcomes and key not in self._asked:
            self._asked.add(key)
            return outcomes.index(Outcome.NOT_YET)
        refusals = [index for index, outcome in enumerate(outcomes) if outcome is Outcome.REFUSED]
        if refusals and is_unlucky and not question.saga_id.startswith(PROBE):
            self._answers[key] = rng.choice(refusals)
            self._refused.add((question.saga_id, question.fact))
        else:
            self._answers[key] = outcomes.index(Outcome.DONE)
            self.effects[question.saga_id][question.fact] += 1
        return self._answers[key]

    async def _serve(self, request: web.Request) -> web.Response:
        """Half of the requests that fail do so after taking effect."""
        try:
            question = Question.model_validate_json(await request.read())
        except ConnectionError:  # its sender was killed
            return web.Response(status=400)
        luck = self._luck.random() / self._failure_share
        index = self.answer(question) if luck >= 0.5 else None
        await asyncio.sleep(self._delay_s)
        if luck < 1:
            self.failed_requests += 1
            return web.Response(status=500)
        return web.Response(text=str(index))
