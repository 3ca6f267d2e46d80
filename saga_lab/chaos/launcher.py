"""Runs `saga` with each provider call played by `saga chaos`, which is its only user.

It is an entry point of its own, so that no setting can turn it on in a real deployment:
`python -m saga_lab.chaos.launcher URL run SERVICE…`.
"""

import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from importlib import import_module
from typing import Any

import aiohttp

from saga_lab.chaos.clients import HURRIED, HURRIED_TIMEOUT_S
from saga_lab.chaos.faults import PROVIDER_TIMEOUT_S
from saga_lab.chaos.provider import Outcome, Question
from saga_runtime import Fact, NotYet, Plan, Refusal
from saga_runtime.app import load_app
from saga_runtime.decision import Call, State
from saga_runtime.facts import Driver, Setback, Terms, Undo
from saga_runtime.protocol.rows import Performed
from saga_runtime.settings import read_environment

Perform = Callable[[Call, State, Any], Awaitable[object]]


def main() -> None:
    url = sys.argv.pop(1)
    app = load_app(read_environment())
    for plan in app.plans:
        plan.terms_for = partial(_terms_for, plan.terms_for)  # type: ignore[method-assign]
        for service in set(plan.services) & set(sys.argv[2:]):
            rules = app.member(plan, service).rules
            if rules.perform:
                rules.perform = partial(_perform, url, plan, rules.perform)
    import_module("saga_cli.main").main()


def _terms_for(real: Callable[..., Terms | None], opening: Fact, *driver: Driver) -> Terms | None:
    """A client cannot choose its deadline in most plans, so here the saga's id does."""
    terms = real(opening, *driver)
    if terms and opening.saga_id.endswith(HURRIED):
        return terms.model_copy(update={"timeout_s": HURRIED_TIMEOUT_S})
    return terms


async def _perform(
    url: str, plan: Plan, real: Perform, call: Call, row: State, context: Any
) -> object:
    name = type(call).__name__
    if call.in_transaction:  # this row commits if, and as often as, the handler's own writes do
        await context.execute("INSERT INTO chaos_effects VALUES ($1, $2)", row.order_id, name)
        return await real(call, row, context)
    question = Question(
        key=context.key,
        saga_id=row.order_id,
        fact=name,
        outcomes=list(map(_outcome_of, call.outcomes)),
    )
    async with _session().post(url, data=question.model_dump_json()) as response:
        answer = call.outcomes[int(await response.text())]
    if isinstance(answer, Performed) and not any(answer.fact is each for each in plan.examples):
        return Performed(_made_unique(answer.fact, context.key))
    return answer


def _outcome_of(answer: object) -> Outcome:
    if isinstance(answer, NotYet):
        return Outcome.NOT_YET
    fact = answer.fact if isinstance(answer, Performed) else None
    if isinstance(answer, Refusal) or (isinstance(fact, Setback) and not isinstance(fact, Undo)):
        return Outcome.REFUSED
    return Outcome.DONE


def _made_unique(fact: Fact, key: str) -> Fact:
    """A real provider's references differ, and a later step may store them as unique."""
    reference = sha256(key.encode()).hexdigest()[:16]
    for name, value in fact.model_dump(by_alias=True).items():
        if value == "sample":
            with suppress(ValueError):  # the field takes no such text
                fact = fact.model_validate(fact.model_dump(by_alias=True) | {name: reference})
    return fact


@cache
def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=PROVIDER_TIMEOUT_S),
        raise_for_status=True,
    )


if __name__ == "__main__":
    main()
