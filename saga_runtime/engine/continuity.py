"""Notices that a database has gone back in time, by a restore or an asynchronous fail-over.

It looks at start-up, and whenever connections lead to another server or database. Three things can
give a loss away, as each is known outside the database only after it was committed there:

- the version of a row, on an event that the service published;
- the group's offsets, as the database's own place in the topic is saved first;
- this process's last commit.
"""

import asyncio
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from pydantic_core import from_json

from saga_runtime import envelope
from saga_runtime.engine.batch import Batch
from saga_runtime.errors import UserError
from saga_runtime.kafka.clients import TIMEOUT_S, Kafka
from saga_runtime.kafka.scanning import Stretch, scan, stretches_from
from saga_runtime.postgres.database import Database
from saga_runtime.postgres.positions import read_positions

_FIRST_LACKING = """
    SELECT id FROM unnest($1::text[], $2::int[]) AS known (id, at_least)
    WHERE NOT EXISTS (SELECT FROM saga_state WHERE order_id = id AND version >= at_least) LIMIT 1
"""
SET_NEEDS_RECOVERY = "UPDATE saga_deployment SET needs_recovery = $1"


class WentBackError(UserError):
    def __init__(self, service: str, evidence: str = "") -> None:
        super().__init__(
            f"the {service} database has gone back in time{evidence and f' ({evidence})'}, as"
            " after a restore or a fail-over to a replica that lagged. Nothing has been decided"
            f" from it: stop every replica of {service}, and run `saga recover {service}`"
        )


class Continuity:
    def __init__(self, database: Database, kafka: Kafka) -> None:
        self.epoch = -1  # of the database, when it was last found whole
        self._database = database
        self._kafka = kafka
        self._last_commit: dict[str, int] = {}  # one saga's version

    @property
    def is_certain(self) -> bool:
        return self.epoch == self._database.epoch

    def on_commit(self, batch: Batch[Any]) -> None:
        if batch.changes and self.is_certain:
            saga_id = next(iter(batch.changes))
            self._last_commit = {saga_id: batch.rows[saga_id].version}

    async def check(self, deployment: str, mark: str) -> None:
        """`mark` is on those of the group's offsets that were saved in the database first."""
        epoch = self._database.epoch
        evidence = await self._lacking(self._last_commit) or await self._by_topic(deployment, mark)
        if evidence:
            await self._database.fetch(SET_NEEDS_RECOVERY, True, epoch=epoch)  # for other replicas
            raise WentBackError(self._database.service, evidence)
        self.epoch = epoch

    async def _by_topic(self, deployment: str, mark: str) -> str | None:
        kafka = self._kafka
        async with kafka.admin() as admin, kafka.consumer() as reader:
            async with asyncio.timeout(TIMEOUT_S):
                partitions = await kafka.partitions(admin)
                group = await admin.list_consumer_group_offsets(kafka.group(self._database.service))
            stored = await read_positions(self._database)  # second, as other replicas move both
            positions = {p: stored.get(p.partition, 0) for p in partitions}
            stretches = await stretches_from(reader, positions)
            for partition, (wanted, _, end) in stretches.items():
                read, its_mark = group.get(partition, (0, ""))
                if its_mark == mark and wanted < read <= end:
                    return f"it has forgotten events that it read from partition {partition[1]}"
            begun = {p: stretch for p, stretch in stretches.items() if p.partition in stored}
            return await self._by_own_events(reader, begun, deployment)

    async def _by_own_events(
        self, reader: AIOKafkaConsumer, stretches: dict[TopicPartition, Stretch], deployment: str
    ) -> str | None:
        """Those of lost commits lie past the stored place, however late they were published."""
        source, ours = self._database.service.encode(), deployment.encode()
        async for _, chunk in scan(reader, stretches, only_committed=False):
            versions = {
                envelope.saga_in(record.key, record.headers).decode(): from_json(image)["version"]
                for record in chunk.records
                if record.key and (image := envelope.own_image(record.headers, source, ours))
            }
            if evidence := await self._lacking(versions):
                return evidence
        return None

    async def _lacking(self, versions: dict[str, int]) -> str | None:
        saga_id = versions and await self._database.fetch_value(
            _FIRST_LACKING, versions.keys(), [*versions.values()]
        )
        return f"it lacks a change to {saga_id} that it had committed" if saga_id else None
