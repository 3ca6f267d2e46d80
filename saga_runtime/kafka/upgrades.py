"""Which services still run release 0.1.0, which would misread or skip newer kinds of event."""

import asyncio
import time
from collections.abc import Collection

from aiokafka.admin import AIOKafkaAdminClient

from saga_runtime.errors import BusyError, OutageError
from saga_runtime.kafka.clients import CLIENT_ID, TIMEOUT_S, Kafka

_FRESH_S, _STALE_S = 1, 10


class Upgrades:
    """It asks Kafka only while it is asked itself, and keeps the last answer through an outage."""

    def __init__(self, kafka: Kafka, services: Collection[str]) -> None:
        self._kafka, self._services = kafka, services
        self._upgraded = set[str]()
        self._trouble: str | None = None
        self._looking: asyncio.Task[None] | None = None
        self._looked_at = -float("inf")

    async def require(self, services: Collection[str], what: str) -> None:
        age_s = time.monotonic() - self._looked_at
        if age_s > _FRESH_S and not self._looking:
            self._looking = asyncio.create_task(self._look())
        is_stale = age_s > _STALE_S  # a service may have been rolled back since
        if self._looking and (is_stale or not self._upgraded.issuperset(services)):
            await asyncio.shield(self._looking)
        if behind := " and ".join(sorted(set(services) - self._upgraded)):
            unknown = f", which cannot be checked now ({self._trouble})" * bool(self._trouble)
            raise BusyError(f"{what} needs every replica of {behind} to be upgraded{unknown}")

    async def _look(self) -> None:
        try:
            async with self._kafka.admin() as admin, asyncio.timeout(TIMEOUT_S):
                self._upgraded = {s for s in self._services if await self._is_upgraded(admin, s)}
            self._trouble = None
        except OutageError as outage:
            self._trouble = str(outage)
        finally:
            self._looking, self._looked_at = None, time.monotonic()

    async def _is_upgraded(self, admin: AIOKafkaAdminClient, service: str) -> bool:
        """One that is down is judged by its offsets, on which 0.1.0 leaves no mark."""
        if members := await self._kafka.replicas(admin, service):
            return set(members) == {CLIENT_ID}
        offsets = await admin.list_consumer_group_offsets(self._kafka.group(service))
        return not offsets or any(mark for _, mark in offsets.values())
