"""Turns a service's records into items, and hands each to the writer of its plan."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from saga_runtime import envelope
from saga_runtime.engine.inputs import Deferral, Delivery, Parking, RawRecord
from saga_runtime.engine.versions import Versions
from saga_runtime.engine.writer import Writer
from saga_runtime.facts import Driver, Fact
from saga_runtime.kafka.decoding import keyed_saga


class Inbox:
    """Two plans of an app share no fact, so a record's type says whose it is."""

    def __init__(self) -> None:
        self.writers: list[Writer[Any]] = []
        self.types: dict[str, type[Fact]] = {}
        self.only_under: dict[bytes | None, Driver] = {}  # by the name of the type
        self.versions = Versions([])
        self._writer_of: dict[bytes | None, Writer[Any]] = {}

    def add(self, writer: Writer[Any]) -> None:
        self.writers.append(writer)
        self.types |= writer.store.rules.events
        self.only_under |= {
            k.__name__.encode(): d for k, d in writer.store.rules.only_under.items()
        }
        self._writer_of |= {name.encode(): writer for name in writer.store.rules.events}
        self.versions = Versions(each.store.plan for each in self.writers if each.store.plan)

    def writer_for(self, record: RawRecord) -> Writer[Any]:
        """Any writer can park or defer a record that is no plan's."""
        return self._writer_of.get(envelope.header(record.headers, envelope.TYPE), self.writers[0])

    def held_back(self, record: RawRecord) -> Deferral | None:
        """For a record that this code cannot read, if newer code may be able to."""
        cause = self.versions.reason_to_wait(record.value)
        saga_id = keyed_saga(record) if cause else None
        return Deferral(saga_id, record, cause) if cause and saga_id else None

    async def deliver(self, items: Sequence[Delivery | Parking]) -> None:
        """Returns when every item has been applied, deferred or parked."""
        first = self.writers[0]
        kinds = first.store.rules.rules
        if all(type(item) is Delivery and type(item.message) in kinds for item in items):
            return await first.deliver(items)
        shares: defaultdict[Writer[Any], list[Delivery | Parking]] = defaultdict(list)
        for item in items:
            shares[self.writer_for(item.record)].append(item)
        await asyncio.gather(*(writer.deliver(share) for writer, share in shares.items()))
        return None
