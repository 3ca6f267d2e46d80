"""What ties a database to its deployment, topic and provider, and how a process obeys it."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

from saga_runtime.engine.continuity import Continuity, WentBackError
from saga_runtime.engine.health import Pulse
from saga_runtime.errors import UserError
from saga_runtime.kafka.claims import survey
from saga_runtime.kafka.clients import Kafka
from saga_runtime.postgres.database import Database
from saga_runtime.providers.settings import is_same_provider

# A process acts only this long after it last read its binding, so after a change the next waits.
_LEASE_S = 2
_CHECK_EVERY_S = 0.5
_READ = "SELECT id, topic, cluster_id, provider, needs_recovery, tableoid FROM saga_deployment"
_SINCE_CHANGE = "SELECT extract(epoch FROM now() - changed_at)::float8 FROM saga_deployment"


class MismatchError(UserError):
    """The settings name things that belong to different deployments. No retry will mend that."""


@dataclass(frozen=True)
class Binding:
    """One database's row of `saga_deployment`."""

    service: str
    deployment: str
    topic: str | None  # None until `saga migrate` has bound it
    cluster_id: str | None
    provider: str | None
    needs_recovery: bool = False
    table_oid: int = 0  # a restore makes the table anew

    @property
    def mark(self) -> str:
        """For the group's offsets. It says in whose database they were saved first."""
        return f"{self.deployment}@{self.cluster_id}"

    def require_topic(self, topic: str, cluster_id: str | None = None) -> None:
        if topic != self.topic:
            mismatch = f"the topic {self.topic}, but SAGA_TOPIC is {topic}"
        elif cluster_id not in (None, self.cluster_id):
            mismatch = (
                f"{topic} on the Kafka cluster {self.cluster_id},"
                f" but SAGA_KAFKA_BOOTSTRAP leads to the cluster {cluster_id}"
            )
        else:
            return
        raise MismatchError(
            f"the {self.service} database belongs to {mismatch}: correct that or"
            f" SAGA_{self.service.upper()}_DSN. If the deployment is moving, run"
            " `saga migrate --rebind`; if the database is a copy, `saga migrate --as-copy`"
        )


async def read_binding(database: Database) -> Binding:
    [row] = await database.fetch(_READ)
    return Binding(database.service, *row)


def require_one_deployment(deployments: Mapping[str, str]) -> None:
    """`deployments` holds the id in each service's database."""
    if len(set(deployments.values())) > 1:
        listed = ", ".join(f"{service} to {id_}" for service, id_ in deployments.items())
        raise MismatchError(
            f"the databases belong to different deployments ({listed}):"
            " correct the SAGA_<SERVICE>_DSN settings"
        )


def taken_topic_error(topic: str, evidence: str) -> MismatchError:
    return MismatchError(
        f"the topic {topic} belongs to another deployment ({evidence}), and two on one topic lose"
        " each other's events: correct SAGA_TOPIC or the DSNs. If that deployment is gone for"
        " good, `saga migrate --rebind` takes the topic over"
    )


class Membership:
    """A running service's or relay's place in its deployment. It ends the process on a change."""

    def __init__(
        self, database: Database, kafka: Kafka, continuity: Continuity | None = None
    ) -> None:
        """A relay on its own decides nothing, so it needs no `continuity`."""
        self.database = database
        self.continuity = continuity
        self.provider: str | None = None  # this process's, if it calls one
        self._kafka = kafka
        self._pulse = Pulse(database.service, "deployment")
        self._is_topic_ours = False
        self._confirmed_until = 0.0
        self._checked = asyncio.Event()

    @property
    def deployment(self) -> str:
        return self.binding.deployment

    async def load(self) -> None:
        """Comes before all else, and needs no Kafka."""
        self.binding = await read_binding(self.database)
        if self.binding.topic is None:
            raise UserError(
                f"the {self.database.service} database belongs to no deployment yet:"
                " run `saga migrate` for it"
            )
        self.binding.require_topic(self._kafka.topic)

    async def require_topic(self) -> None:
        """Comes before each new Kafka client, as the same address may lead to another cluster."""
        self.binding.require_topic(self._kafka.topic, await self._kafka.cluster_id())
        if not self._is_topic_ours:
            owner = (await survey(self._kafka, self.deployment)).owner
            if owner not in (None, self.deployment):
                raise taken_topic_error(self._kafka.topic, f"{owner}, not {self.deployment}")
            self._is_topic_ours = True

    async def require_continuity(self) -> None:
        """Raises if the database has gone back in time."""
        if self.continuity and self.binding.needs_recovery:
            raise WentBackError(self.database.service)
        if self.continuity and not self.continuity.is_certain:
            await self.require_topic()
            await self.continuity.check(self.deployment, self.binding.mark)

    async def outwait_predecessors(self) -> None:
        """Until no process can still be acting under the binding before this one."""
        if (since_s := await self.database.fetch_value(_SINCE_CHANGE)) is not None:
            await asyncio.sleep(min(_LEASE_S, _LEASE_S - since_s))

    async def confirm(self) -> None:
        """Comes before acting. It waits after a pause, or if the database is away or in doubt."""
        if time.monotonic() >= self._confirmed_until:
            await self._checked.wait()
        while self.continuity and not self.continuity.is_certain:
            await self._checked.wait()

    async def run(self) -> NoReturn:
        await self._pulse.keep_running(self._check)

    async def _check(self) -> None:
        asked_at = time.monotonic()
        if self._has_changed(now := await read_binding(self.database)):
            self._confirmed_until = 0
            raise MismatchError(
                f"the {self.database.service} database was bound to another deployment, topic or"
                " provider while this process ran: start it again with the new settings"
            )
        was, self.binding = self.binding, now
        if now.table_oid != was.table_oid:  # it was restored under open connections
            self.database.begin_epoch()
        await self.require_continuity()
        self._confirmed_until = asked_at + _LEASE_S
        self._checked.set()
        self._checked.clear()
        self._pulse.beat()
        await asyncio.sleep(_CHECK_EVERY_S)

    def _has_changed(self, now: Binding) -> bool:
        was = self.binding
        if self.provider and not is_same_provider(self.provider, now.provider):
            return True
        return (now.deployment, now.topic, now.cluster_id) != (
            was.deployment,
            was.topic,
            was.cluster_id,
        )
