"""Retries or discards parked events, each saga's in the order that they came."""

import json
from dataclasses import dataclass

import asyncpg

from saga_runtime.engine.batch import BEHIND_PARKED
from saga_runtime.engine.deployment import read_binding
from saga_runtime.engine.inbox import Inbox
from saga_runtime.engine.inputs import Action, Parking, RawRecord, Replay
from saga_runtime.envelope import is_foreign
from saga_runtime.errors import OutageError, RefusedError, describe
from saga_runtime.kafka.decoding import decode
from saga_runtime.postgres.database import Database

_WAITING = "SELECT * FROM parked_events WHERE resolved_at IS NULL"
_FIND = f"{_WAITING} AND id = $1"
_FIRST_OF_ORDER = f"{_WAITING} AND order_id = $1 ORDER BY order_id, id LIMIT 1"
_FREED_ORDERS = """
    SELECT order_id FROM (
        SELECT DISTINCT ON (order_id) order_id, cause FROM parked_events
        WHERE resolved_at IS NULL AND order_id IS NOT NULL ORDER BY order_id, id
    ) firsts WHERE cause = $1 LIMIT 100
"""
# The row stays, so that reading its record again does not park it again. Its content goes, as it
# may hold an address.
_RESOLVE = """
    WITH resolved AS (
        UPDATE parked_events SET resolved_at = now(), key = NULL, value = NULL, headers = '[]'
        WHERE id = $1 AND resolved_at IS NULL RETURNING id, order_id)
    INSERT INTO operator_actions (parked_id, order_id, action, operator, note)
    SELECT id, order_id, $2, $3, $4 FROM resolved WHERE $2::text IS NOT NULL
"""


@dataclass(frozen=True)
class Parked:
    id: int
    order_id: str | None
    cause: str
    record: RawRecord

    @classmethod
    def of(cls, row: asyncpg.Record) -> Parked:
        headers = [
            (
                bytes.fromhex(name).decode(errors="surrogateescape"),
                None if value is None else bytes.fromhex(value),
            )
            for name, value in json.loads(row["headers"])
        ]
        place = row["topic"], row["partition"], row["kafka_offset"]
        record = RawRecord(*place, row["key"], row["value"], headers)
        return cls(row["id"], row["order_id"], row["cause"], record)


class ParkedEvents:
    def __init__(self, database: Database, inbox: Inbox) -> None:
        self._database = database
        self._inbox = inbox

    async def next_in_line(self, parked_id: int) -> Parked | None:
        """None if it is not parked. Refused if an earlier event of its order still is."""
        parked = await self._one(_FIND, parked_id)
        first = parked and parked.order_id and await self._one(_FIRST_OF_ORDER, parked.order_id)
        if first and first.id != parked_id:
            raise RefusedError(f"it waits behind {self._database.service}#{first.id}")
        return parked

    def as_input(self, parked: Parked) -> Replay:
        decoded = decode(parked.record, self._inbox.types)
        if isinstance(decoded, Parking):
            raise RefusedError(f"it still cannot be read: {decoded.cause}")
        return Replay(decoded.order_id, decoded.message, decoded.record, decoded.traceparent)

    async def retry(self, parked: Parked, action: Action | None) -> None:
        """A crash between the two steps leaves a duplicate parked, which is harmless."""
        replay = self.as_input(parked)
        deployment = (await read_binding(self._database)).deployment
        if is_foreign(parked.record.headers, deployment.encode()):  # 0.1.0 parks those too
            raise RefusedError("it is another deployment's event: discard it")
        try:
            await self._inbox.writer_for(replay.record).submit(replay)
        except OutageError:
            raise
        except Exception as fault:
            raise RefusedError(f"it fails again: {describe(fault)}") from fault
        await self.remove(parked, action)

    async def remove(self, parked: Parked, action: Action | None) -> None:
        await self._database.fetch(_RESOLVE, parked.id, *(action or (None, None, None)))

    async def release_followers(self, order_id: str | None) -> int:
        """Applies the events that were only waiting their turn, up to the first that fails."""
        released = 0
        while (
            parked := await self._one(_FIRST_OF_ORDER, order_id)
        ) and parked.cause == BEHIND_PARKED:
            try:
                await self.retry(parked, None)
                released += 1
            except RefusedError as refusal:
                sql = "UPDATE parked_events SET cause = $2 WHERE id = $1"
                await self._database.fetch(sql, parked.id, describe(refusal.__cause__ or refusal))
        return released

    async def release_stranded(self) -> None:
        """An event can join a queue just as its head is resolved, or a release be cut short."""
        for (order_id,) in await self._database.fetch(_FREED_ORDERS, BEHIND_PARKED):
            await self.release_followers(order_id)

    async def _one(self, sql: str, key: object) -> Parked | None:
        return next(map(Parked.of, await self._database.fetch(sql, key)), None)
