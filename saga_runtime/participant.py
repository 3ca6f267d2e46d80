"""One service, wired together: its rules, database, consumer, deadlines, calls and HTTP."""

from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, Literal, Protocol

from fastapi import APIRouter

from saga_runtime.calls import Provider
from saga_runtime.decision import Call, CallContext, State
from saga_runtime.engine.batch import BEHIND_PARKED, Batch
from saga_runtime.engine.caller import Caller
from saga_runtime.engine.continuity import Continuity
from saga_runtime.engine.deadlines import Deadlines
from saga_runtime.engine.deferred import DeferredEvents
from saga_runtime.engine.deployment import Membership
from saga_runtime.engine.health import Pulse
from saga_runtime.engine.inbox import Inbox
from saga_runtime.engine.metrics import Metrics
from saga_runtime.engine.parking import ParkedEvents
from saga_runtime.engine.process import Loop
from saga_runtime.engine.upkeep import Upkeep
from saga_runtime.engine.writer import Writer
from saga_runtime.kafka.clients import Kafka
from saga_runtime.kafka.consumer import Consumer
from saga_runtime.postgres.database import Database
from saga_runtime.postgres.store import Counters, Store
from saga_runtime.protocol.plan import Plan
from saga_runtime.rulebook import Rulebook
from saga_runtime.settings import Environment
from saga_runtime.web.app import create_app
from saga_runtime.web.auth import Tokens
from saga_runtime.web.operating import Resolving, operator_routes
from saga_runtime.web.server import Server
from saga_runtime.webhooks.declaring import Webhooks

# Where in the log a participant begins. "now" is when it was first migrated, so it stays put.
Start = Literal["beginning", "now"]


async def _start_time(database: Database, start: Start) -> datetime | None:
    if start == "beginning":
        return None
    migrated_at: datetime = await database.fetch_value(
        "SELECT min(applied_at) FROM saga_migrations"
    )
    return migrated_at


def _only_while_bound[S: State](provider: Provider[S], membership: Membership) -> Provider[S]:
    async def perform(call: Call, state: S, context: CallContext) -> object:
        await membership.confirm()
        return await provider.perform(call, state, context)

    return replace(provider, perform=perform)


class Watched(Loop, Protocol):
    pulse: Pulse


class Participant[S: State]:
    def __init__(
        self,
        env: Environment,
        rules: Rulebook[S],
        table: str,
        *,
        start: Start,
        counters: Counters | None = None,
        provider: Provider[S] | None = None,
        plan: Plan | None = None,
        resolving: type[Resolving] = Resolving,
    ) -> None:
        self.name = rules.service
        self.tokens = Tokens.read(env)
        self.database = Database(env, self.name)
        self.kafka = Kafka(env)
        self._continuity = Continuity(self.database, self.kafka)
        self.membership = Membership(self.database, self.kafka, self._continuity)
        self.inbox = Inbox()
        self.pulses: list[Pulse] = []
        self.metrics = Metrics(self.database, self.pulses)
        self.webhooks = Webhooks(env, self)

        provider_name = (provider and provider.name) or None
        self.app = create_app(self.name, provider_name, self.tokens, self.pulses, self.metrics)
        self.server = Server(env, self.name, self.app)
        parked = ParkedEvents(self.database, self.inbox)
        self.add_admin_routes(operator_routes(self.inbox, parked, resolving))

        self.start_time = partial(_start_time, self.database, start)
        consumer = Consumer(
            self.name, self.inbox, self.kafka, self.membership, self.metrics, self.start_time
        )
        deferred = DeferredEvents(self.database, self.inbox)
        self._on_commit = [
            self.metrics.count,
            consumer.on_commit,
            deferred.on_commit,
            self._continuity.on_commit,
        ]
        # Sources stop first, then callers, then writers, so what is under way gets recorded.
        self.sources: list[Loop] = [self.server]
        self.callers: list[Caller[Any]] = []
        self.providers: dict[str, Provider[Any]] = {}  # by table
        self.writer = self.add_rules(rules, table, counters=counters, provider=provider, plan=plan)
        self.store = self.writer.store
        for loop in (consumer, deferred, Upkeep(env, self.database, parked)):
            self.add_source(loop)

    def add_rules[T: State](
        self,
        rules: Rulebook[T],
        table: str,
        *,
        counters: Counters | None,
        provider: Provider[T] | None,
        plan: Plan | None,
    ) -> Writer[T]:
        """Each plan that the service is in has its own table, writer, deadlines and calls."""
        first_new = len(self.pulses)
        writer = Writer(
            store := Store(self.database, rules, table, counters, plan), self._continuity
        )
        writer.on_commit += [*self._on_commit, partial(_log_trouble, writer.pulse, store.noun)]
        self.pulses.append(writer.pulse)
        self.add_source(Deadlines(store, writer, self.kafka))
        if provider:
            self.providers[table] = provider
            self.callers.append(Caller(store, writer, _only_while_bound(provider, self.membership)))
            self.pulses.append(self.callers[-1].pulse)
        for pulse in self.pulses[first_new:] if self.inbox.writers else ():
            pulse.loop += f" of {table}"  # health and metrics tell loops apart by name
        self.inbox.add(writer)
        return writer

    def writer_of(self, plan: Plan) -> Writer[Any]:
        return next(writer for writer in self.inbox.writers if writer.store.plan is plan)

    async def require_tables(self) -> None:
        """Raises unless this code can read its tables, and finish every saga that is running."""
        for writer in self.inbox.writers:
            await writer.store.require_table()
            await writer.store.require_versions()

    def add_source(self, loop: Watched) -> None:
        self.sources.append(loop)
        self.pulses.append(loop.pulse)

    def add_admin_routes(self, routes: APIRouter) -> None:
        self.app.include_router(routes, dependencies=[self.tokens.admin()])


def _log_trouble(pulse: Pulse, noun: str, batch: Batch[Any]) -> None:
    for parking in batch.parked:
        if parking.cause != BEHIND_PARKED:
            pulse.log.error("event parked", order_id=parking.order_id, cause=parking.cause)
    for order_id, change in batch.changes.items():
        cause = batch.rows[order_id].state.escalation
        if cause and cause != change.before.escalation:
            pulse.log.error(f"{noun} escalated", order_id=order_id, cause=cause)
