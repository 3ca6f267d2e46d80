"""Takes rows to where their service's own events say they were, and redoes their SQL."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import asyncpg

from saga_ops.recovery.history import History
from saga_ops.recovery.rebuilding import Image, count_changes, lost_signals, rebuilt
from saga_ops.recovery.report import Report
from saga_ops.recovery.spool import Spooled
from saga_ops.recovery.tables import Changes, add
from saga_runtime.decision import Call, replace
from saga_runtime.engine.batch import Row
from saga_runtime.engine.stored import parse_call
from saga_runtime.errors import describe
from saga_runtime.facts import RUNTIME_FIELDS, Fact
from saga_runtime.postgres.database import Connection
from saga_runtime.protocol.base import Member
from saga_runtime.protocol.part import Part
from saga_runtime.protocol.rows import UNREDONE, Performed, is_unredone

# These say nothing of a handler's result. They end the recovery, which can be run again.
_PASSING = (
    asyncpg.LockNotAvailableError,
    asyncpg.QueryCanceledError,
    asyncpg.DeadlockDetectedError,
)
_DIFFERS = (
    "a SQL handler gave another result than the one published, so it was rolled back. Each is"
    " escalated: put its tables right, and then run `saga parked done`."
)


@dataclass
class Adoption:
    """Rows of one plan that have been rebuilt, and are yet to be written."""

    member: Member[Any] | None  # None for hand-written rules, whose rows are not on the topic
    now: datetime
    report: Report
    rows: dict[str, tuple[Row[Any], float | None]] = field(default_factory=dict)
    changes: Changes = field(default_factory=dict)
    moves: list[tuple[Any, Any]] = field(default_factory=list)  # each state, before and after

    def adopt(self, row: Row[Any], history: History, event: Spooled, image: Image) -> bool:
        """Changes `row`, unless it is that far already, or a fact that it needs is gone."""
        member = self.member
        if not member or image["version"] <= row.version:
            return False
        fact, before = history.fact_in(event), row.state
        if not (fact and _has_opening(member, row, history)):
            return False
        if not row.version:
            row.created_at = history.began_at
        age_s = (self.now - row.created_at).total_seconds()
        turn = rebuilt(member, before, image, fact.saga_terms, history.find, age_s)
        call = parse_call(member.rules, image["call"], None) if "call" in image else None
        if call != row.call:
            row.call, row.call_version = call, image["version"] if call else None
        row.state, row.version = turn.row, image["version"]
        row.size_bytes = max(row.size_bytes, history.size_bytes)
        self.rows[history.saga_id] = row, turn.deadline_s
        self.moves.append((before, row.state))
        add(self.changes, count_changes(member, before, row.state))
        return True

    async def redo_sql(self, before: Any, row: Row[Any], db: Connection | None) -> None:
        """Each handler runs under a savepoint. With no `db`, they are only counted."""
        assert isinstance(self.member, Part)
        for call, state in self.member.sql_since(before, row.state):
            if is_unredone(row.state.escalation):  # its later SQL builds on what is missing
                return
            if db and (flaw := await self._redo(call, state, db)):
                what = f"{type(call).__name__} {flaw}. Neither it nor its later SQL has been kept"
                row.state = replace(row.state, escalation=f"{UNREDONE}: {what}")
                self.report.doubts[_DIFFERS].append(state.order_id)
            else:
                self.report.redone += 1

    async def _redo(self, call: Call, state: Any, db: Connection) -> str | None:
        member = self.member
        assert member and member.rules.perform  # noqa: PT018
        await db.execute("SAVEPOINT redo")
        try:
            answer = await member.rules.perform(call, state, db)
            flaw = _difference(member, call, state, answer)
        except _PASSING:
            raise
        except Exception as error:
            flaw = f"raised {describe(error)}"
        await db.execute("ROLLBACK TO redo; " * bool(flaw) + "RELEASE redo")
        return flaw


def note_lost_signals(report: Report, row: Row[Any], image: Image) -> None:
    for name in lost_signals(image, row.state):
        report.doubts[f"{name} was posted early, and is lost. Post it again."].append(
            row.state.order_id
        )


def unaccounted(
    member: Member[Any] | None,
    row: Row[Any],
    history: History,
    latest: tuple[Spooled, Image] | None,
) -> Spooled | None:
    """One of the service's own events that `row` knows nothing of, even after adoption."""
    if latest and latest[1]["version"] > row.version:
        return latest[0]
    covered = history.own.index(latest[0]) + 1 if latest else 0
    if covered == len(history.own) or (row.version and not row.state.is_open):
        return None
    copies = {each.event_id for each in history.own[:covered]}
    known = member.published(row.state) if member else ()
    for event in history.own[covered:]:
        fact = history.fact_in(event)
        is_known = fact and (fact.attempt or fact.saga_label in known)
        if not (is_known or event.image or event.event_id in copies):
            return event
    return None


def _has_opening(member: Member[Any], row: Row[Any], history: History) -> bool:
    """Without it a row would have no cart, and an amount of zero."""
    name, state = member.plan.opening.__name__, row.state
    is_known = member.knows(state, name) or name in member.published(state)
    return bool(history.find(name) or (row.version and (is_known or not state.is_open)))


def _difference(member: Member[Any], call: Call, state: Any, answer: object) -> str | None:
    if not (isinstance(answer, Performed) and type(answer.fact).__name__ == type(call).__name__):
        return "is now refused"
    published = member.recall(state, type(answer.fact))
    return "now gives other fields" if published and _own(published) != _own(answer.fact) else None


def _own(fact: Fact) -> object:
    return fact.model_dump(mode="json", exclude=set(RUNTIME_FIELDS))
