"""Gives adopted rows the events that they may have missed, and settles the calls that come up.

A row turns away an event that it has had. A call is settled before the saga's next event, since a
cancellation would otherwise undo only what the row knows of, and not what the provider has done.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Any, NoReturn

from saga_ops.recovery.history import History
from saga_ops.recovery.report import Report
from saga_ops.recovery.tables import Changes, Tables, add
from saga_runtime.calls import Provider
from saga_runtime.decision import AnyDecision, Available, Call, CallContext
from saga_runtime.engine.batch import Batch, Row
from saga_runtime.engine.health import backoff_s
from saga_runtime.engine.inputs import CallResult, Delivery, Input, Parking
from saga_runtime.errors import HeldBackError, describe
from saga_runtime.providers.pacing import Ticket, current_ticket
from saga_runtime.rulebook import Rulebook

_CALLS_AT_ONCE = 50
_CALLS_OF_A_SAGA = 12
_TRIES, _CALL_TIMEOUT_S = 5, 60
_UNSETTLED = (
    "the provider gave no answer about an open call. The service will go on asking; then compare"
    " with the provider's own books, as `saga audit --provider` does."
)


class Replay:
    def __init__(
        self, tables: Tables, provider: Provider[Any] | None, deployment: str, report: Report
    ) -> None:
        self.unwritten: Changes = {}  # to counters, in a dry run
        self._store = tables.store
        self._rules = without_new_claims(tables.store.rules, bool(tables.counters))
        self._provider = provider
        self._deployment = deployment
        self._report = report
        self._slots = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def run(self, rows: dict[str, Row[Any]], histories: Sequence[History]) -> None:
        waiting = {each.saga_id: (each, deque(each.items)) for each in histories}
        answers: Sequence[CallResult | None] = ()
        calls = Counter[str]()

        def is_calling(saga_id: str) -> bool:
            call = rows[saga_id].call
            return bool(call and not call.wait_s and calls[saga_id] < _CALLS_OF_A_SAGA)

        while waiting:
            batch = Batch(self._rules, rows, {})
            for saga_id, answer in zip(waiting, answers, strict=False):
                calls[saga_id] += 1 if answer and self._apply(batch, answer) else _CALLS_OF_A_SAGA
            for saga_id, (_, items) in waiting.items():
                while items and not is_calling(saga_id):
                    self._apply(batch, items.popleft())
            await self._write(batch, {key: history for key, (history, _) in waiting.items()})
            waiting = {saga_id: rest for saga_id, rest in waiting.items() if is_calling(saga_id)}
            answers = await asyncio.gather(*(self._ask(rows[saga_id]) for saga_id in waiting))

    def _apply(self, batch: Batch[Any], item: Input | Parking) -> bool:
        try:
            batch.apply(item)
        except HeldBackError as error:
            batch.set_aside(item, error)
        except Exception as fault:
            if isinstance(item, Delivery):
                batch.apply(Parking(item.order_id, item.record, describe(fault)))
        else:
            return True
        return False

    async def _write(self, batch: Batch[Any], histories: Mapping[str, History]) -> None:
        said = {key: histories[key].published_ids() for key in {e.saga_id for e in batch.outbox}}
        batch.outbox = [e for e in batch.outbox if e.id.encode() not in said[e.saga_id]]
        self._report.applied += len(batch.steps)
        self._report.left += len(batch.deferred)
        if self._report.is_dry_run:
            add(self.unwritten, batch.counters)
        else:
            await self._store.write(batch)

    async def _ask(self, row: Row[Any]) -> CallResult | None:
        """Every call counts as a repeat, since the lost database may have made it."""
        call, saga_id = row.call, row.state.order_id
        assert call
        if self._report.is_dry_run or not self._provider:
            self._report.calls += 1
            return None
        context = CallContext(
            call.key(saga_id), True, self._deployment if row.call_version else None
        )
        async with self._slots:
            for tries in range(_TRIES):
                current_ticket.set(Ticket())
                try:
                    async with asyncio.timeout(_CALL_TIMEOUT_S):
                        outcome = await self._provider.perform(call, row.state, context)
                except Exception:
                    await asyncio.sleep(backoff_s(tries))
                else:
                    self._report.calls += 1
                    return CallResult(saga_id, outcome, call, row.call_version)
        self._report.doubts[_UNSETTLED].append(saga_id)
        return None


def without_new_claims(rules: Rulebook[Any], has_counters: bool) -> Rulebook[Any]:
    """Rules that hold back any decision that needs SQL or a counter.

    The service makes those once it runs, by when an operator can have put the stock right.
    """

    def decide(message: object, state: Any, available: Available) -> AnyDecision[Any]:
        decision = rules.decide(message, state, _Unknown() if has_counters else available)
        adjusts = decision.adjust if isinstance(decision.adjust, list) else [decision.adjust]
        takes = any(each and each.held_sign > 0 for each in adjusts)
        if takes or any(isinstance(e, Call) and e.in_transaction for e in decision.effects):
            _hold_back()
        return decision

    cautious = copy(rules)
    cautious.decide = decide  # type: ignore[method-assign]
    return cautious


def _hold_back(*_: object) -> NoReturn:
    raise HeldBackError("a recovery has left it for the service to decide")


class _Unknown(Mapping[str, int]):
    def __getitem__(self, _: str) -> int:
        _hold_back()

    def __iter__(self) -> Iterator[str]:
        _hold_back()

    def __len__(self) -> int:
        _hold_back()
