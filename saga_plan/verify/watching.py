"""A copy of a plan whose handlers are watched. One that calls a provider or runs SQL is not run."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import wraps
from typing import Any, NamedTuple

from saga_runtime.decision import CallContext, Refusal
from saga_runtime.engine.batch import Row
from saga_runtime.errors import UserError, describe
from saga_runtime.protocol.handlers import Handler, Kind
from saga_runtime.protocol.performing import as_answer
from saga_runtime.protocol.plan import Plan
from saga_runtime.rulebook import Rulebook

DEPLOYMENT = "deployment"


class Run(NamedTuple):
    handler: Handler
    given: dict[str, Any]
    result: object  # of a plain handler, with any secret in a refusal masked


class Watch:
    def __init__(self, plan: Plan) -> None:
        self._runs: list[Run] = []
        copies = {version: copy(version) for version in plan.versions}
        for each in copies.values():
            each.earlier = tuple(copies[version] for version in each.earlier)
            each.handlers = {
                kind: replace(handler, function=self._watched(handler))
                for kind, handler in each.handlers.items()
            }
        self.plan = copies[plan]

    def runs(self) -> tuple[Run, ...]:
        """Since this was last asked."""
        runs = tuple(self._runs)
        self._runs.clear()
        return runs

    def rehearse(self, book: Rulebook[Any], row: Row[Any]) -> tuple[Run, ...]:
        """Makes the row's open call as far as its handler, to see what that would be given."""
        assert book.perform
        assert row.call
        context = CallContext(row.call.key(row.state.order_id), False, DEPLOYMENT)
        for _ in book.perform(row.call, row.state, context).__await__():
            raise RuntimeError(f"{row.call} waits for something other than its handler")
        return self.runs()

    def _watched(self, handler: Handler) -> Callable[..., Any]:
        def run(**given: Any) -> object:
            try:
                result = handler.function(**given)
            except Exception as error:
                raise UserError(f"{describe(error)}, in {handler.name}") from error
            self._runs.append(Run(handler, given, as_answer(handler, result, given)))
            return result

        async def stand_in(**given: Any) -> object:
            self._runs.append(Run(handler, given, None))
            return Refusal("only rehearsed")

        return wraps(handler.function)(run if handler.kind is Kind.PLAIN else stand_in)
