"""Picks a service's own records out of a fetch, and counts the others."""

import time
from collections.abc import Iterable

from aiokafka import TopicPartition

from saga_runtime.engine.deployment import Membership
from saga_runtime.engine.health import Pulse
from saga_runtime.engine.inbox import Inbox
from saga_runtime.engine.inputs import Delivery, Parking, RawRecord
from saga_runtime.engine.metrics import Metrics
from saga_runtime.engine.versions import driver_of
from saga_runtime.envelope import is_foreign
from saga_runtime.facts import Fact
from saga_runtime.kafka.claims import CLAIM_TYPE
from saga_runtime.kafka.decoding import decode
from saga_runtime.kafka.fetching import Chunk
from saga_runtime.kafka.records import flaw_in

_WARN_EVERY_S = 60


class Sieve:
    """A record of a type that it does not read is kept only if newer code may want it."""

    def __init__(
        self, inbox: Inbox, membership: Membership, metrics: Metrics, pulse: Pulse
    ) -> None:
        self._wanted = {name.encode() for name in inbox.types}
        self._known = {kind.__name__.encode() for kind in _subclasses(Fact)}
        self._inbox = inbox
        self._membership = membership
        self._metrics = metrics
        self._log = pulse.log
        self._warn_at = 0.0

    def sift(self, chunks: Iterable[tuple[TopicPartition, Chunk]]) -> list[Delivery | Parking]:
        items = []
        skipped = unknown = foreign = 0
        deployment = self._membership.deployment.encode()
        reason_to_wait, only_under = self._inbox.versions.reason_to_wait, self._inbox.only_under
        for (topic, partition), chunk in chunks:
            for name, got in zip(chunk.types, chunk.records, strict=True):
                is_unwanted = name and name not in self._wanted
                if driver := only_under.get(name):
                    is_unwanted = driver != driver_of(got.value)
                if is_unwanted and not reason_to_wait(got.value):
                    if name in self._known:
                        skipped += 1
                    elif name != CLAIM_TYPE:
                        unknown += 1
                elif is_foreign(got.headers, deployment):
                    foreign += 1
                elif not is_unwanted and (item := chunk.decoded.get(got.offset)):
                    items.append(item)  # another service in this process has decoded it
                else:
                    raw = RawRecord(topic, partition, got.offset, got.key, got.value, got.headers)
                    flaw = flaw_in(got)
                    item = Parking(None, raw, flaw) if flaw else decode(raw, self._inbox.types)
                    if isinstance(item, Parking):
                        items.append(self._inbox.held_back(raw) or item)
                    else:
                        items.append(chunk.decoded.setdefault(got.offset, item))
        if skipped:
            self._metrics.skipped.inc(skipped)
        if unknown:
            self._metrics.unknown.inc(unknown)
        if foreign:
            self._report_foreign(foreign)
        return items

    def _report_foreign(self, count: int) -> None:
        self._metrics.foreign.inc(count)
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARN_EVERY_S
            self._log.error(
                "skipping another deployment's events",
                cause="it shares this topic, and so may take our events: move it to its own",
            )


def _subclasses(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [kind, *(each for child in children for each in _subclasses(child))]
