"""What each service's database says of some sagas. A database that is away is only a gap."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, NamedTuple

from saga_ops.diagnosis.owing import Debt, debts
from saga_ops.plans import STANDING, Hooks, PlanView, Record, Standing
from saga_runtime.envelope import saga_of
from saga_runtime.errors import OutageError, UserError
from saga_runtime.postgres.database import Database
from saga_runtime.postgres.slot import SLOT, Slot
from saga_runtime.protocol.route import Route
from saga_runtime.settings import Environment

_PATIENCE_S = 3
_COLUMNS = f"""order_id, created_at, updated_at, call, call_tries, call_error, escalation,
    unwinding ->> 'failed_step' AS failed_step, {STANDING}"""
# The outbox has no index by saga, which would slow every write. It is short unless Kafka is away.
_HELD_UP = """
    SELECT 'unsent' AS kind, aggregateid AS order_id, seq AS id, id AS event_id, type,
           created_at AS since, refusal AS cause
    FROM outbox WHERE aggregateid IN (SELECT unnest($2::text[]))
    UNION ALL
    SELECT 'parked', order_id, id, NULL, NULL, parked_at, cause
    FROM parked_events WHERE order_id = ANY($1) AND resolved_at IS NULL
    UNION ALL
    SELECT 'deferred', order_id, id, NULL, NULL, deferred_at, cause
    FROM deferred_events WHERE order_id = ANY($1)
    ORDER BY id
"""


@dataclass
class Evidence:
    """One saga's. `rows` to `deferred` are by service."""

    view: PlanView
    hooks: TraceHooks
    saga_id: str
    rows: dict[str, Record] = field(default_factory=dict)
    standings: dict[str, Standing] = field(default_factory=dict)
    unsent: dict[str, list[Record]] = field(default_factory=dict)
    slots: dict[str, Slot] = field(default_factory=dict)  # of outboxes that Debezium publishes
    parked: dict[str, Record] = field(default_factory=dict)  # the first in line
    deferred: dict[str, Record] = field(default_factory=dict)  # likewise
    # When each fact was decided, by label: `SeatHeld`, or `payment.StepSkipped` if it is signed.
    steps: dict[str, datetime] = field(default_factory=dict)
    route: Route | None = None  # None if this code lacks the saga's version
    opening: Mapping[str, Any] = field(default_factory=dict)  # masked; only if the topic was read

    @property
    def own_row(self) -> Record:
        """The row in the plan's own service, if there is one and it could be read."""
        return self.rows.get(self.view.owner)

    @property
    def is_running(self) -> bool:
        return bool(self.own_row) and self.own_row["saga"] == "RUNNING"

    def debts(self) -> list[Debt]:
        gave_up = self.own_row["failed_step"] if self.own_row else None
        return self.hooks.owed(self, debts(self.route, self.steps, gave_up)) if self.route else []


class Addition(NamedTuple):
    """What a plan's hooks add to a trace, or to a group of overdue sagas."""

    fields: Mapping[str, Any] = {}  # for the JSON
    lines: Mapping[str, str] = {}  # for people, by label
    headline: str = ""  # beside the saga's id in the console


class AwaitedRequest(NamedTuple):
    detail: str
    path: str  # to POST to, with the admin token


class TraceHooks(Hooks):
    """Additions to `saga trace` and `saga status`: subclass it as `Hooks` in `<app>.trace`."""

    columns: ClassVar[Mapping[str, str]] = {}  # more to select from a saga's row, by service
    # An SQL condition on the saga's own row: it may rightly wait for days, so it is not overdue.
    may_wait: ClassVar[str] = "false"

    def key_facts(self, event_type: str, data: Mapping[str, Any]) -> Iterable[str] | None:
        """An event in a few phrases, given its masked fields. With None, each field is shown."""
        return None

    def describe(self, saga: Evidence) -> Addition:
        return Addition()

    def at_stake(self, sagas: Sequence[Evidence]) -> Addition:
        """For overdue sagas that wait on one service for one cause."""
        return Addition()

    def also_published(self, service: str, row: Record) -> Iterable[str]:
        """The labels of facts that this row proves, beyond those that the plan can tell."""
        return ()

    def owed(self, saga: Evidence, by_the_plan: list[Debt]) -> list[Debt]:
        """The events that the saga waits for, which may be those of services outside the plan."""
        return by_the_plan

    def awaited_request(self, service: str, saga: Evidence) -> AwaitedRequest | None:
        """If the service waits for a request to a route of its own, as others do for a signal."""
        return None

    def why_unsettled(self, service: str, row: Record) -> str | None:
        """Why this row's call has no final answer, if the plan knows better than the runtime."""
        return None


class Databases:
    """Pools, kept open for as long as a tool runs."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._pools: dict[str, Database] = {}

    async def fetch(self, service: str, sql: str, *args: object) -> list[Record]:
        try:
            if service not in self._pools:
                self._pools[service] = Database(self._env, service)
            async with asyncio.timeout(_PATIENCE_S):
                return await self._pools[service].fetch(sql, *args)
        except TimeoutError:
            raise OutageError(f"the {service} database does not answer") from None
        except UserError as error:
            raise OutageError(str(error)) from None

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()


async def gather_evidence(
    databases: Databases, view: PlanView, saga_ids: Sequence[str]
) -> tuple[list[Evidence], dict[str, str]]:
    """Also returns, for each database that could not be read, why not."""
    hooks = view.hooks("trace", TraceHooks)
    found = {saga_id: Evidence(view, hooks, saga_id) for saga_id in saga_ids}
    keys, unreadable = list(map(view.key_for, saga_ids)), {}

    async def read(service: str) -> None:
        columns = [_COLUMNS, "saga, history" * (service == view.owner), hooks.columns.get(service)]
        query = f"SELECT {', '.join(filter(None, columns))} FROM {view.tables[service].name}"
        try:
            rows = await databases.fetch(service, f"{query} WHERE order_id = ANY($1)", saga_ids)
            held_up = await databases.fetch(service, _HELD_UP, saga_ids, keys)
            slots = await databases.fetch(service, SLOT) if held_up else []
        except OutageError as outage:
            unreadable[service] = str(outage)
            return
        for row in rows:
            _enter(found[row["order_id"]], service, row)
        for row in held_up:
            if not (evidence := found.get(saga_of(row["order_id"], row["event_id"] or ""))):
                continue  # a parent's or a child's, with the same key
            if row["kind"] == "unsent":
                evidence.unsent.setdefault(service, []).append(row)
                if slots and slots[0]["is_set_up"]:
                    evidence.slots[service] = Slot(**slots[0])
            else:
                firsts = evidence.parked if row["kind"] == "parked" else evidence.deferred
                firsts.setdefault(service, row)

    await asyncio.gather(*map(read, view.tables))
    return list(found.values()), unreadable


def _enter(evidence: Evidence, service: str, row: Record) -> None:
    view = evidence.view
    evidence.rows[service] = row
    evidence.standings[service] = standing = view.tables[service].standing(row)
    if service == view.owner or not evidence.own_row:
        evidence.route = standing.route
    for label in (*standing.published, *evidence.hooks.also_published(service, row)):
        is_opening = label == view.plan.opening.__name__
        evidence.steps[label] = row["created_at" if is_opening else "updated_at"]
