"""Removes an outbox row once its event is on the topic, and resends one that Debezium skipped.

It believes only the topic. A slot's position proves nothing: a connector whose slot was dropped
makes a new one at the end of the WAL, and that looks the same as having sent everything.
"""

import asyncio
import json
import secrets
import time
from contextlib import suppress
from datetime import datetime
from typing import NoReturn

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from outbox_relay.outbox import HOLD_S, IS_HELD, LEASE_S, NO_SYNC, Vacuum, lease_sql
from saga_runtime import envelope
from saga_runtime.engine.deployment import Membership
from saga_runtime.engine.health import Pulse
from saga_runtime.engine.metrics import Metrics
from saga_runtime.errors import OutageError
from saga_runtime.kafka.clients import TIMEOUT_S, Kafka, offset_at
from saga_runtime.kafka.fetching import fetch, leaders
from saga_runtime.kafka.topic import require_still_safe
from saga_runtime.postgres.slot import SLOT, Slot

_EVERY_S = 0.5
_STANDBY_S = 1
_MAX_SEEN = 20_000  # in one round
_MAX_RESENT = 5000
_MAX_SEARCHED = 200_000  # the oldest rows; one that is missed is sent twice, which is harmless

_LEASE = lease_sql("sweeper_lease", returning="true")
_OLDEST = "SELECT coalesce(min(created_at), now()) - interval '1 s' FROM outbox"
# An event that is published again keeps its id, so it takes the time as well to tell a row.
_REMOVE = f"""
    WITH removed AS (
        DELETE FROM outbox WHERE seq = ANY(ARRAY(
            SELECT seq FROM (SELECT * FROM outbox ORDER BY seq LIMIT {_MAX_SEARCHED}) oldest
            WHERE $1::jsonb ? (id || ' ' || ce_time)))
        RETURNING 1)
    SELECT count(*), {NO_SYNC} FROM removed
"""
_EVENT = """seq, id, aggregateid, type, source, payload, causation_id, traceparent, row_image,
    created_at"""
# Debezium reads only inserts. A row has no position if it is older than the trigger, and one
# beyond the WAL if it was restored from another server. A row that keeps coming back is held.
_RESEND = f"""
    WITH skipped AS (
        DELETE FROM outbox WHERE seq = ANY(ARRAY(
            SELECT seq FROM (SELECT * FROM outbox ORDER BY seq LIMIT {_MAX_RESENT}) oldest
            WHERE (cdc_position BETWEEN $1 AND (SELECT pg_current_wal_insert_lsn())) IS NOT TRUE
              AND ({IS_HELD}) IS NOT TRUE))
        RETURNING *
    ), resent AS (
        INSERT INTO outbox ({_EVENT}, cdc_resends, refusal, retry_at) OVERRIDING SYSTEM VALUE
        SELECT {_EVENT}, coalesce(cdc_resends, 0) + 1,
               CASE WHEN cdc_resends > 0
                    THEN 'the connector keeps skipping ' || type || ': Connect''s log says why' END,
               CASE WHEN cdc_resends > 0 THEN now() + interval '{HOLD_S} s' END
        FROM skipped ORDER BY seq
        RETURNING 1)
    SELECT count(*) FROM resent
"""


class Sweeper:
    """One is active for each outbox, and none until its database is set up for CDC."""

    def __init__(self, membership: Membership, kafka: Kafka, metrics: Metrics) -> None:
        self._membership, self._database, self._kafka = membership, membership.database, kafka
        self.pulse = Pulse(self._database.service, "sweeper")
        self._resent = metrics.counter("cdc_resent", "Events resent as the connector skipped them")
        self._vacuum = Vacuum(self._database)
        self._holder = secrets.token_hex(8)
        self._renew_at = 0.0

    async def run(self) -> NoReturn:
        try:
            await self.pulse.keep_running(self._turn)
        finally:
            with suppress(OutageError):
                await self._database.fetch(_LEASE, self._holder, 0)

    async def _turn(self) -> None:
        if await self._slot_while_active():
            await self._membership.require_topic()
            async with self._kafka.admin() as admin, self._kafka.consumer() as consumer:
                since = await self._database.fetch_value(_OLDEST)
                await self._sweep(_Tail(self._kafka, admin, consumer, since))
        self.pulse.beat()
        await asyncio.sleep(_STANDBY_S)

    async def _sweep(self, tail: _Tail) -> None:
        passed = None  # the slot's position a round ago, so that what was in flight has landed
        while slot := await self._slot_while_active():
            seen, is_at_end = await tail.events_of(self._database.service)
            await self._membership.confirm()
            if seen:
                await tail.require_safe()  # it may have been altered since the last round
                keys = json.dumps(dict.fromkeys(seen))
                await self._vacuum.after(await self._database.fetch_value(_REMOVE, keys))
            if is_at_end and passed:
                await self._resend(before=passed)
            passed = None if slot.trouble else slot.position
            self.pulse.beat()
            await asyncio.sleep(_EVERY_S if len(seen) < _MAX_SEEN else 0)

    async def _resend(self, before: int) -> None:
        if events := await self._database.fetch_value(_RESEND, before):
            self._resent.inc(events)
            self.pulse.log.warning("resending what the connector skipped", events=events)

    async def _slot_while_active(self) -> Slot | None:
        """Two sweepers at once would only resend more than they need to."""
        if not (rows := await self._database.fetch(SLOT)) or not rows[0]["is_set_up"]:
            return None
        if (now := time.monotonic()) >= self._renew_at:
            if not await self._database.fetch(_LEASE, self._holder, LEASE_S):
                return None
            self._renew_at = now + LEASE_S / 3
        return Slot(**rows[0])


class _Tail:
    """Follows every partition from a time on. It keeps no offsets: the outbox is its memory."""

    def __init__(
        self, kafka: Kafka, admin: AIOKafkaAdminClient, consumer: AIOKafkaConsumer, since: datetime
    ) -> None:
        self._kafka, self._admin, self._consumer, self._since = kafka, admin, consumer, since
        self._positions: dict[TopicPartition, int] = {}
        self._led: dict[int, list[TopicPartition]] = {}  # a fetch fails once this is out of date

    async def events_of(self, service: str) -> tuple[list[str], bool]:
        """The id and time of each since the last call, and whether that is all there is."""
        seen, source = list[str](), service.encode()
        async with asyncio.timeout(TIMEOUT_S):
            ends = await self._ends()
        for leader, partitions in self._led.items():
            while behind := {p: at for p in partitions if (at := self._positions[p]) < ends[p]}:
                chunks = len(seen) < _MAX_SEEN and await fetch(self._consumer, leader, behind)
                if not chunks:
                    return seen, False
                for partition, chunk in chunks.items():
                    self._positions[partition] = chunk.next_offset
                    seen += (
                        _id_and_time(record.headers)
                        for record in chunk.records
                        if envelope.header(record.headers, envelope.SOURCE) == source
                    )
        return seen, True

    async def require_safe(self) -> None:
        await require_still_safe(self._consumer._client, self._kafka.topic)

    async def _ends(self) -> dict[TopicPartition, int]:
        partitions = await self._kafka.partitions(self._admin)
        for partition in set(partitions) - self._positions.keys():
            self._positions[partition] = await offset_at(self._consumer, partition, self._since)
        if len(partitions) != sum(map(len, self._led.values())):
            self._led = await leaders(self._consumer, partitions)
        ends: dict[TopicPartition, int] = await self._consumer.end_offsets(partitions)
        if any(ends.get(partition, -1) < at for partition, at in self._positions.items()):
            raise OutageError(f"the topic {self._kafka.topic} was cut back, or made again")
        return ends


def _id_and_time(headers: envelope.Headers) -> str:
    """Any producer may have written them, and jsonb takes neither NUL nor broken UTF-8."""
    parts = (envelope.header(headers, name) or b"" for name in (envelope.ID, envelope.TIME))
    return b" ".join(parts).replace(b"\0", b"?").decode(errors="replace")
