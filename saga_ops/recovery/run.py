"""`saga recover`, from its checks to the commit that lets the services start again.

Each write leaves a row as of some published event, so a run can stop anywhere and be repeated.
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, closing
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from saga_ops.recovery.report import Report
from saga_ops.recovery.service import ServiceRecovery
from saga_ops.recovery.spool import Spool
from saga_ops.recovery.tables import Changes, add, apply_sums, shortfalls
from saga_ops.starting import build_services
from saga_runtime.app import load_app
from saga_runtime.engine.continuity import SET_NEEDS_RECOVERY
from saga_runtime.engine.parking import Parked
from saga_runtime.engine.tasks import together
from saga_runtime.envelope import saga_of
from saga_runtime.errors import UserError
from saga_runtime.kafka.clients import Kafka, offset_at
from saga_runtime.kafka.records import Record
from saga_runtime.kafka.scanning import Stretch, scan, stretches_from
from saga_runtime.participant import Participant
from saga_runtime.postgres.database import Connection
from saga_runtime.postgres.positions import ADVANCE, read_positions
from saga_runtime.settings import Environment

_LEAVES_GROUP_WITHIN_S = 10  # a replica that was killed
_PROGRESS_EVERY_S = 2
_WAITING = """
    SELECT id, order_id, cause, topic, partition, kafka_offset, key, value, headers
    FROM {table} WHERE order_id IS NOT NULL AND value IS NOT NULL
"""
_NUMBER_EVENTS_PAST = """
    SELECT setval(name, greatest($1, nextval(name)))
    FROM pg_get_serial_sequence('outbox', 'seq') name
"""
_SUPPLIED = (
    "more was held or sold than the backup has, so some was supplied since. Each now has just"
    " enough, and none to sell: set its true level."
)
_GAP = (
    "records that the backup had not read are no longer on the topic. What the service did about"
    " them is unknown, so it may count sold stock as free. Run `saga audit`, and count the stock."
)
Stretches = Mapping[TopicPartition, Stretch]


class Options(NamedTuple):
    is_dry_run: bool = False
    accepts_gap: bool = False
    progress: Callable[[str], None] = lambda _: None


async def recover(env: Environment, names: Sequence[str], options: Options) -> list[Report]:
    services, _ = await build_services(env, names)
    kafka, app = Kafka(env), load_app(env)
    reports = [Report(service.name, options.is_dry_run) for service in services]
    async with AsyncExitStack() as scope:
        sessions = [await scope.enter_async_context(s.database.session()) for s in services]
        for provider in (each for service in services for each in service.providers.values()):
            if provider.close:
                scope.push_async_callback(provider.close)
        if not options.is_dry_run:
            await asyncio.gather(*map(_take_over, services, sessions, strict=True))
        spool = scope.enter_context(closing(Spool(services[0].membership.deployment)))
        async with kafka.consumer() as reader:
            stretches = await _find_stretches(kafka, reader, services)
            for report, each in zip(reports, stretches, strict=True):
                _note_gaps(report, each, options)
            await _fill(spool, reader, stretches, options.progress)
        for service, session in zip(services, sessions, strict=True):
            await _add_waiting(spool, service, session)
        spool.seal()

        async def recover_one(service: Participant[Any], its: Stretches, report: Report) -> None:
            session = sessions[services.index(service)]
            members = app.members(service.name)
            report.starts_sagas = any(member.plan.owner == service.name for member in members)
            report.stood_at = await session.fetchval("SELECT max(saved_at) FROM topic_positions")
            if not options.is_dry_run:
                await _prepare(service, session, spool)
            starts = {partition.partition: each.start for partition, each in its.items()}
            with service.database.blamed():
                await (recovery := ServiceRecovery(service, members, spool, starts, report)).run()
                await _finish(recovery, session, its, report)

        async def recover_all() -> None:
            await asyncio.gather(*map(recover_one, services, stretches, reports, strict=True))

        await together(
            recover_all(), _tell_progress(reports, spool.count_sagas(), options.progress)
        )
    return reports


async def _take_over(service: Participant[Any], session: Connection) -> None:
    await service.membership.require_topic()
    if not await session.fetchval("SELECT pg_try_advisory_lock(hashtext('saga recover'))"):
        raise UserError(f"another `saga recover` is at work on {service.name}")
    give_up_at = time.monotonic() + _LEAVES_GROUP_WITHIN_S
    async with service.kafka.admin() as admin:
        while await service.kafka.replicas(admin, service.name):
            if time.monotonic() > give_up_at:
                raise UserError(f"stop every replica of {service.name} first")
            await asyncio.sleep(0.25)


async def _find_stretches(
    kafka: Kafka, reader: AIOKafkaConsumer, services: Sequence[Participant[Any]]
) -> list[Stretches]:
    """For each service. All end at the same place."""
    async with kafka.admin() as admin:
        partitions = await kafka.partitions(admin)
    found: list[Stretches] = []
    for service in services:
        stored, start = await read_positions(service.database), await service.start_time()
        positions = {p: stored.get(p.partition, 0) for p in partitions}
        for partition in (p for p in partitions if p.partition not in stored):
            positions[partition] = await offset_at(reader, partition, start) if start else 0
        found.append(await stretches_from(reader, positions))
    return [{p: s._replace(end=found[-1][p].end) for p, s in each.items()} for each in found]


def _note_gaps(report: Report, stretches: Stretches, options: Options) -> None:
    gaps = [
        f"partition {partition.partition}, offsets {wanted:,} to {start - 1:,}"
        for partition, (wanted, start, _) in stretches.items()
        if wanted < start
    ]
    if gaps and not (options.accepts_gap or options.is_dry_run):
        raise UserError(
            f"the topic has aged out since this backup of {report.service} ({'; '.join(gaps)}):"
            " restore a later one. Or else add --accept-gap, which recovers what is left, and"
            " leaves you to count the stock and settle the sagas that `saga audit` names"
        )
    if gaps:
        report.doubts[_GAP] += gaps


async def _fill(
    spool: Spool, reader: AIOKafkaConsumer, each: list[Stretches], tell: Callable[[str], None]
) -> None:
    whole = {p: min((its[p] for its in each), key=lambda s: s.start) for p in each[0]}
    total, read, tell_at = sum(s.end - s.start for s in whole.values()), 0, 0.0
    async for partition, chunk in scan(reader, whole, only_committed=True):
        spool.add(partition.partition, chunk, whole[partition].end)
        read += len(chunk.records)
        if time.monotonic() > tell_at:
            tell(f"reading the topic: {min(read, total):,} of {total:,} records")
            tell_at = time.monotonic() + _PROGRESS_EVERY_S


async def _add_waiting(spool: Spool, service: Participant[Any], session: Connection) -> None:
    """The service may have applied these since, and they lie before its place in the topic."""
    for table in ("parked_events", "deferred_events"):
        async with session.transaction():
            async for row in session.cursor(_WAITING.format(table=table)):
                raw = Parked.of(row).record
                record = Record(0, int(time.time() * 1000), *raw[3:], None)
                spool.add_waiting(row["order_id"], record)


async def _prepare(service: Participant[Any], session: Connection, spool: Spool) -> None:
    await session.execute(SET_NEEDS_RECOVERY, True)
    await session.execute(_NUMBER_EVENTS_PAST, spool.highest_seq(service.name.encode()))
    # These are on the topic. One that the backup holds back would block its saga for nothing.
    sent = [
        seq
        for seq, event_id, key in await session.fetch("SELECT seq, id, aggregateid FROM outbox")
        if event_id.encode()
        in (each.event_id for each in spool.of_saga(saga_of(key, event_id).encode()))
    ]
    await session.execute("DELETE FROM outbox WHERE seq = ANY($1)", sent)


async def _finish(
    recovery: ServiceRecovery, session: Connection, stretches: Stretches, report: Report
) -> None:
    async with session.transaction():
        for tables in {lane.tables.tally: lane.tables for lane in recovery.lanes}.values():
            if not tables.counters:
                continue
            changes: Changes = await tables.sums(session)
            for lane in (lane for lane in recovery.lanes if lane.tables.tally == tables.tally):
                add(changes, lane.replay.unwritten)
            if short := await shortfalls(session, tables.counters, changes):
                report.doubts[_SUPPLIED] += [f"{name} (by {n:,})" for name, n in short.items()]
            if not report.is_dry_run:
                await apply_sums(session, tables.counters, changes, short)
        if not report.is_dry_run:
            await session.execute("DELETE FROM recovered_counts; DELETE FROM topic_positions")
            numbers = [partition.partition for partition in stretches]
            await session.execute(ADVANCE, numbers, [each.end for each in stretches.values()])
            await session.execute(SET_NEEDS_RECOVERY, False)


async def _tell_progress(reports: list[Report], total: int, tell: Callable[[str], None]) -> None:
    while True:
        await asyncio.sleep(_PROGRESS_EVERY_S)
        done = (f"{report.service} {report.sagas_seen:,}" for report in reports)
        tell(f"sagas gone through, of {total:,}: {', '.join(done)}")
