"""One service's recovery, from the records that are spooled."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from aiokafka import TopicPartition
from pydantic_core import from_json

from saga_ops.recovery.adopting import Adoption, note_lost_signals, unaccounted
from saga_ops.recovery.history import History
from saga_ops.recovery.replaying import Replay
from saga_ops.recovery.report import Report
from saga_ops.recovery.spool import Spool, Spooled
from saga_ops.recovery.tables import Tables, add
from saga_runtime.engine.batch import Batch, Row
from saga_runtime.engine.health import Pulse
from saga_runtime.engine.inputs import Parking, RawRecord
from saga_runtime.engine.transacting import MAX_ITEMS
from saga_runtime.engine.writer import Writer
from saga_runtime.facts import Fact
from saga_runtime.kafka.fetching import Chunk
from saga_runtime.kafka.sifting import Sieve
from saga_runtime.participant import Participant
from saga_runtime.postgres.store import MAX_BATCH_BYTES
from saga_runtime.postgres.transactions import SharedTransaction
from saga_runtime.protocol.base import Member
from saga_runtime.values import is_saga_id

_PAGE_SAGAS = 1000
_LOCK_WAIT_S = 5
_UNKNOWN = (
    "the service published something whose row is not on the topic, as with hand-written rules or"
    " release 0.1.0. Their events are parked: see `saga trace`. `saga parked retry` decides anew."
)


@dataclass(eq=False)
class Lane:
    """The service's share of one plan."""

    member: Member[Any] | None
    tables: Tables
    replay: Replay
    kinds: Mapping[bytes | None, type[Fact]]

    @property
    def has_sql(self) -> bool:
        calls = self.tables.store.rules.calls.values()
        return bool(self.member) and any(call.in_transaction for call in calls)


class ServiceRecovery:
    def __init__(
        self,
        service: Participant[Any],
        members: Sequence[Member[Any]],
        spool: Spool,
        starts: Mapping[int, int],
        report: Report,
    ) -> None:
        """`starts` has the first offset of each partition that the database has not had."""
        self._service, self._spool, self._starts, self._report = service, spool, starts, report
        self._source = service.name.encode()
        self._sieve = Sieve(
            service.inbox, service.membership, service.metrics, Pulse(service.name, "recovery")
        )
        self._lanes = {writer: self._lane(writer, members) for writer in service.inbox.writers}
        self.lanes = list(self._lanes.values())
        self._lane_of = {name: lane for lane in self.lanes for name in lane.kinds}
        self._adopted_early: set[tuple[Lane, str]] = set()
        self._dry_rows: dict[tuple[Lane, str], Row[Any]] = {}

    async def run(self) -> None:
        self._now: datetime = await self._service.database.fetch_value("SELECT now()")
        if any(lane.has_sql for lane in self.lanes):
            await self._redo_sql()
        unread = self._lane_of.keys() - {name.encode() for name in self._service.inbox.types}
        for page in _pages(self._spool.by_saga(self._source, [name for name in unread if name])):
            await self._recover(page)
            self._report.sagas_seen += len(page)
        for lane in self.lanes:
            async for saga_ids in lane.tables.with_open_calls():
                quiet = [key for key in saga_ids if not self._spool.of_saga(key.encode())]
                histories = [History(saga_id, [], [], lane.kinds) for saga_id in quiet]
                await lane.replay.run(await lane.tables.read(quiet), histories)

    def _lane(self, writer: Writer[Any], members: Sequence[Member[Any]]) -> Lane:
        store, service = writer.store, self._service
        member = next((each for each in members if each.plan is store.plan), None)
        effects = (kind for rule in store.rules.rules.values() for kind in rule.effects)
        kinds = [*(member.plan.event_types() if member else ()), *effects]
        provider, tables = service.providers.get(store.table), Tables(store)
        replay = Replay(tables, provider, service.membership.deployment, self._report)
        named = {k.__name__.encode(): k for k in reversed(kinds) if issubclass(k, Fact)}
        return Lane(member, tables, replay, dict(named.items()))

    async def _redo_sql(self) -> None:
        """Sagas share the users' tables, so every image is taken, in the order of the commits."""
        images = self._spool.images_in_commit_order(self._source)
        wanted = (e for e in images if (lane := self._lane_of.get(e.type)) and lane.has_sql)
        transaction = SharedTransaction(self._service.database)
        try:
            while events := list(islice(filter(self._is_new, wanted), MAX_ITEMS)):
                await self._redo_together(events, transaction)
        finally:
            transaction.close()

    async def _redo_together(self, events: list[Spooled], transaction: SharedTransaction) -> None:
        is_dry = self._report.is_dry_run
        adoptions, rows = {}, {}
        for lane in dict.fromkeys(self._lane_of[event.type] for event in events):
            adoptions[lane] = Adoption(lane.member, self._now, self._report)
            rows[lane] = await self._read(lane, list({event.key.decode() for event in events}))
        await transaction.begin(_LOCK_WAIT_S)
        for event in events:
            lane = self._lane_of[event.type]
            history = self._history(lane, self._spool.of_saga(event.key))
            before = (row := rows[lane][history.saga_id]).state
            if adoptions[lane].adopt(row, history, event, from_json(event.image or b"")):
                await adoptions[lane].redo_sql(
                    before, row, None if is_dry else transaction.connection
                )
                self._adopted_early.add((lane, history.saga_id))
        if is_dry:
            for lane, adoption in adoptions.items():
                self._dry_rows |= {(lane, key): row for key, (row, _) in adoption.rows.items()}
                add(lane.replay.unwritten, adoption.changes)
            return await transaction.roll_back()
        for lane, adoption in adoptions.items():
            await lane.tables.add_webhooks(adoption.moves)
        *others, last = (
            lane.tables.putting(each.rows, each.changes, self._now)
            for lane, each in adoptions.items()
        )
        for statement in others:
            await transaction.connection.execute(*statement)
        await transaction.commit_with(*last)
        return None

    async def _recover(self, page: list[list[Spooled]]) -> None:
        histories, strays = self._histories(page)
        for lane, its in histories.items():
            rows = await self._read(lane, list(its))
            adoption = Adoption(lane.member, self._now, self._report)
            for saga_id, history in its.items():
                self._adopt(lane, adoption, rows[saga_id], history)
            if self._report.is_dry_run:
                add(lane.replay.unwritten, adoption.changes)
            elif adoption.rows:
                await lane.tables.add_webhooks(adoption.moves)
                statement = lane.tables.putting(adoption.rows, adoption.changes, self._now)
                await self._service.database.fetch(*statement)
            await lane.replay.run(rows, list(its.values()))
        if strays and not self._report.is_dry_run:
            store = self.lanes[0].tables.store
            (batch := Batch(store.rules, {}, {})).parked += strays
            await store.write(batch)

    def _adopt(self, lane: Lane, adoption: Adoption, row: Row[Any], history: History) -> None:
        latest = history.latest_image()
        is_early = (lane, history.saga_id) in self._adopted_early
        if latest and (is_early or adoption.adopt(row, history, *latest)):
            self._report.adopted += 1
            note_lost_signals(self._report, row, latest[1])
        if event := unaccounted(lane.member, row, history, latest):
            self._report.doubts[_UNKNOWN].append(history.saga_id)
            record = history.items.pop(0).record if history.items else self._raw(event)
            cause = f"a restore lost this saga's row as of {(event.type or b'').decode()}"
            history.items.insert(0, Parking(history.saga_id, record, cause))

    def _histories(
        self, page: list[list[Spooled]]
    ) -> tuple[dict[Lane, dict[str, History]], list[Parking]]:
        """Also the records that are no saga's, which are parked as they were the first time."""
        found = defaultdict[Lane, dict[str, History]](dict)
        strays, inbox = [], self._service.inbox
        for records in page:
            items = self._sieve.sift(map(self._as_chunk, filter(self._is_to_read, records)))
            strays += [item for item in items if isinstance(item, Parking) and not item.order_id]
            for lane in self.lanes if is_saga_id(records[0].key) else ():
                history = self._history(lane, records)
                history.items = [
                    item
                    for item in items
                    if item.order_id and self._lanes[inbox.writer_for(item.record)] is lane
                ]
                if history.items or history.own:
                    found[lane][history.saga_id] = history
        return found, strays

    def _history(self, lane: Lane, records: list[Spooled]) -> History:
        own = [
            each
            for each in records
            if each.source == self._source and each.type in lane.kinds and self._is_new(each)
        ]
        return History(records[0].key.decode(), records, own, lane.kinds)

    async def _read(self, lane: Lane, saga_ids: list[str]) -> dict[str, Row[Any]]:
        rows = await lane.tables.read(saga_ids)
        return {key: self._dry_rows.get((lane, key), row) for key, row in rows.items()}

    def _is_new(self, spooled: Spooled) -> bool:
        return spooled.partition >= 0 and spooled.offset >= self._starts[spooled.partition]

    def _is_to_read(self, spooled: Spooled) -> bool:
        is_own = spooled.source == self._source and spooled.type in self._lane_of
        is_read = not is_own or (spooled.type or b"").decode() in self._service.inbox.types
        return is_read and self._is_new(spooled)

    def _as_chunk(self, spooled: Spooled) -> tuple[TopicPartition, Chunk]:
        partition = TopicPartition(self._service.kafka.topic, spooled.partition)
        return partition, Chunk([spooled.record()], [spooled.type], 0, 0)

    def _raw(self, spooled: Spooled) -> RawRecord:
        record, topic = spooled.record(), self._service.kafka.topic
        return RawRecord(topic, spooled.partition, record.offset, *record[2:5])


def _pages(sagas: Iterable[list[Spooled]]) -> Iterator[list[list[Spooled]]]:
    page: list[list[Spooled]] = []
    size_bytes = 0
    for records in sagas:
        page.append(records)
        size_bytes += sum([len(each.content) for each in records])
        if len(page) == _PAGE_SAGAS or size_bytes > MAX_BATCH_BYTES:
            yield page
            page, size_bytes = [], 0
    yield from [page] * bool(page)
