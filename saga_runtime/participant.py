"""One service, wired together: its rules, database, consumer, deadlines, calls and HTTP."""

from typing import Generic

from saga_runtime.batch import BEHIND_PARKED, Batch
from saga_runtime.calls import Caller, Provider
from saga_runtime.consumer import Consumer
from saga_runtime.database import Database
from saga_runtime.deadlines import Deadlines
from saga_runtime.decision import S
from saga_runtime.kafka import Kafka
from saga_runtime.metrics import Metrics
from saga_runtime.process import Loop
from saga_runtime.rulebook import Rulebook
from saga_runtime.settings import Environment
from saga_runtime.store import Counters, Store
from saga_runtime.web.app import create_app
from saga_runtime.web.auth import Tokens
from saga_runtime.web.server import Server
from saga_runtime.writer import Writer


class Participant(Generic[S]):
    def __init__(
        self,
        env: Environment,
        rules: Rulebook[S],
        table: str,
        *,
        counters: Counters | None = None,
        provider: Provider[S] | None = None,
    ) -> None:
        self.name = rules.service
        self.tokens = Tokens.read(env)
        self.database = Database(env, self.name)
        self.kafka = Kafka(env)
        self.metrics = Metrics(self.name)
        store = Store(self.database, rules, table, counters)
        self.writer = Writer(store)
        self.writer.on_commit += [self.metrics.count, self._log_trouble]

        consumer = Consumer(rules, self.writer, self.kafka, self.metrics)
        deadlines = Deadlines(store, self.writer, self.kafka)
        callers = [Caller(store, self.writer, provider)] if provider else []
        self.pulses = [self.writer.pulse, consumer.pulse, deadlines.pulse]
        self.pulses += [caller.pulse for caller in callers]
        self.app = create_app(
            self.name,
            provider.name if provider else None,
            self.tokens,
            self.pulses,
            self.metrics.registry,
        )

        # They stop in this order, so that what is under way can still be recorded.
        self.sources: list[Loop] = [Server(env, self.name, self.app), consumer, deadlines]
        self.callers: list[Loop] = [*callers]

    def _log_trouble(self, batch: Batch[S]) -> None:
        log = self.writer.pulse.log
        for parking in batch.parked:
            if parking.cause != BEHIND_PARKED:
                log.error("event parked", order_id=parking.order_id, cause=parking.cause)
        for order_id, change in batch.changes.items():
            cause = batch.rows[order_id].state.escalation
            if cause and cause != change.before.escalation:
                log.error("order escalated", order_id=order_id, cause=cause)
