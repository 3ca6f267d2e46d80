"""One service, wired together: its rules, database, consumer, deadlines, calls and HTTP."""

from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Generic, Literal, Protocol

from fastapi import APIRouter

from saga_runtime.calls import Provider
from saga_runtime.decision import Call, CallContext, S
from saga_runtime.engine.batch import BEHIND_PARKED, Batch
from saga_runtime.engine.caller import Caller
from saga_runtime.engine.deadlines import Deadlines
from saga_runtime.engine.deferred import DeferredEvents
from saga_runtime.engine.deployment import Membership
from saga_runtime.engine.health import Pulse
from saga_runtime.engine.metrics import Metrics
from saga_runtime.engine.parking import ParkedEvents
from saga_runtime.engine.process import Loop
from saga_runtime.engine.upkeep import Upkeep
from saga_runtime.engine.writer import Writer
from saga_runtime.kafka.clients import Kafka
from saga_runtime.kafka.consumer import Consumer
from saga_runtime.postgres.database import Database
from saga_runtime.postgres.store import Counters, Store
from saga_runtime.rulebook import Rulebook
from saga_runtime.settings import Environment
from saga_runtime.web.app import create_app
from saga_runtime.web.auth import Tokens
from saga_runtime.web.operating import operator_routes
from saga_runtime.web.server import Server

# Where in the log a participant begins. "now" is when it was first migrated, so it stays put.
Start = Literal["beginning", "now"]


async def _start_time(database: Database, start: Start) -> datetime | None:
    if start == "beginning":
        return None
    migrated_at: datetime = await database.fetch_value(
        "SELECT min(applied_at) FROM saga_migrations"
    )
    return migrated_at


def _only_while_bound(provider: Provider[S], membership: Membership) -> Provider[S]:
    async def perform(call: Call, state: S, context: CallContext) -> object:
        await membership.confirm()
        return await provider.perform(call, state, context)

    return replace(provider, perform=perform)


class Watched(Loop, Protocol):
    pulse: Pulse


class Participant(Generic[S]):
    def __init__(
        self,
        env: Environment,
        rules: Rulebook[S],
        table: str,
        *,
        start: Start,
        counters: Counters | None = None,
        provider: Provider[S] | None = None,
    ) -> None:
        self.name = rules.service
        self.tokens = Tokens.read(env)
        self.database = Database(env, self.name)
        self.kafka = Kafka(env)
        self.membership = Membership(self.database, self.kafka)
        self.store = store = Store(self.database, rules, table, counters)
        self.writer = Writer(store)
        self.pulses = [self.writer.pulse]
        self.metrics = Metrics(self.database, self.pulses)
        self.writer.on_commit += [self.metrics.count, self._log_trouble]

        provider_name = provider.name if provider else None
        self.app = create_app(self.name, provider_name, self.tokens, self.pulses, self.metrics)
        self.server = Server(env, self.name, self.app)
        parked = ParkedEvents(store, self.writer)
        self.add_admin_routes(operator_routes(store, self.writer, parked))

        # Sources stop first, then callers, then the writer, so what is under way gets recorded.
        self.sources: list[Loop] = [self.server]
        self.add_source(
            Consumer(
                rules,
                self.writer,
                self.kafka,
                self.membership,
                self.metrics,
                partial(_start_time, self.database, start),
            )
        )
        self.add_source(Deadlines(store, self.writer, self.kafka))
        self.add_source(DeferredEvents(store, self.writer))
        self.add_source(Upkeep(env, self.database, parked))
        provider = provider and _only_while_bound(provider, self.membership)
        self.callers = [Caller(store, self.writer, provider)] if provider else []
        self.pulses += [caller.pulse for caller in self.callers]

    def add_source(self, loop: Watched) -> None:
        self.sources.append(loop)
        self.pulses.append(loop.pulse)

    def add_admin_routes(self, routes: APIRouter) -> None:
        self.app.include_router(routes, dependencies=[self.tokens.admin()])

    def _log_trouble(self, batch: Batch[S]) -> None:
        log = self.writer.pulse.log
        for parking in batch.parked:
            if parking.cause != BEHIND_PARKED:
                log.error("event parked", order_id=parking.order_id, cause=parking.cause)
        for order_id, change in batch.changes.items():
            cause = batch.rows[order_id].state.escalation
            if cause and cause != change.before.escalation:
                log.error("order escalated", order_id=order_id, cause=cause)
