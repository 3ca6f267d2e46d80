"""The part of `saga migrate` that gives databases their deployment, topic and provider.

The topic's claim decides the id, so runs agree even if they have no database in common. The claim
comes before any database is bound, and its id is one that a database already holds, so a run that
was interrupted recognizes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from hashlib import sha256

from saga_ops.deployment.checking import binding_if_any, has_dsn
from saga_ops.deployment.providers import (
    SANDBOX,
    named_provider,
    provider_so_far,
    record_provider,
    require_provider,
)
from saga_runtime.app import load_app
from saga_runtime.engine.deployment import (
    Binding,
    MismatchError,
    read_binding,
    require_one_deployment,
    taken_topic_error,
)
from saga_runtime.kafka.claims import Survey, claim, survey
from saga_runtime.kafka.clients import Kafka
from saga_runtime.postgres.database import Database
from saga_runtime.providers.settings import is_same_provider
from saga_runtime.settings import Environment

_BIND = """
    UPDATE saga_deployment SET id = $1, topic = $2, cluster_id = $3,
        changed_at = CASE WHEN topic IS NOT NULL THEN clock_timestamp() END
    WHERE (id, topic, cluster_id) IS DISTINCT FROM ($1, $2, $3) RETURNING true
"""
_KNOWS_ANY = "SELECT EXISTS (SELECT FROM saga_state WHERE order_id = ANY($1))"


class Change(Enum):
    """What the operator has allowed."""

    NONE = auto()
    REBIND = auto()  # the same deployment, on the topic and the providers in the settings
    COPY = auto()  # a new deployment, made of copies of another's databases


@dataclass
class Binder:
    env: Environment
    kafka: Kafka
    cluster_id: str
    databases: Sequence[Database]
    change: Change

    async def check(self, topic_exists: bool) -> None:
        """Refuses another deployment's databases before anything is done to them."""
        found = [await binding_if_any(self.env, database.service) for database in self.databases]
        if self.change is Change.COPY:
            if all(binding and self._is_here(binding) for binding in found):
                raise MismatchError(
                    f"these databases already belong to the topic {self.kafka.topic}:"
                    " a copy needs a SAGA_TOPIC or a Kafka cluster of its own"
                )
            return
        require_one_deployment({each.service: each.deployment for each in found if each})
        if self.change is Change.REBIND:
            return
        for database, binding in zip(self.databases, found, strict=True):
            if binding:
                binding.require_topic(self.kafka.topic, self.cluster_id)
                if binding.provider != SANDBOX:
                    named = named_provider(self.env, binding.service)
                    require_provider(binding.service, binding.provider, named)
            elif not topic_exists and await _has_orders(database):
                raise MismatchError(
                    f"the {database.service} database holds sagas, so it has a topic, but"
                    f" {self.kafka.topic} does not exist: correct SAGA_TOPIC, SAGA_KAFKA_BOOTSTRAP"
                    " or the DSNs, or add --rebind to move to a new topic"
                )

    async def bind(self) -> list[str]:
        """Returns a line for each database that changed."""
        bindings = [self._as_intended(await read_binding(each)) for each in self.databases]
        ids = {each.service: each.deployment for each in bindings if each.topic}
        if len(ids) < len(bindings) and (anchor := await self._anchor_binding()):
            ids[anchor.service] = anchor.deployment
        require_one_deployment(ids)
        if deployment := next(iter(ids.values()), None):
            await self._keep_topic(deployment)
        else:
            deployment = await self._found_or_join(bindings)
        lines = [await self._write(database, deployment) for database in self.databases]
        return [line for line in lines if line]

    def _is_here(self, binding: Binding) -> bool:
        return (binding.topic, binding.cluster_id) == (self.kafka.topic, self.cluster_id)

    def _as_intended(self, binding: Binding) -> Binding:
        """A copy starts unbound, with an id that is derived so that a second run finds it too."""
        if self._is_here(binding):
            return binding
        if self.change is Change.COPY:
            origin = f"{binding.deployment} {self.cluster_id} {self.kafka.topic}"
            return replace(binding, deployment=sha256(origin.encode()).hexdigest()[:16], topic=None)
        if self.change is Change.NONE and binding.topic:  # another run has bound it since `check`
            binding.require_topic(self.kafka.topic, self.cluster_id)
        return binding

    async def _anchor_binding(self) -> Binding | None:
        """A service that is migrated alone joins the anchor's database, if the settings name it."""
        if self._includes_anchor or not has_dsn(self.env, self._anchor):
            return None
        if binding := await binding_if_any(self.env, self._anchor):
            binding.require_topic(self.kafka.topic, self.cluster_id)
        return binding

    @property
    def _anchor(self) -> str:
        """The first plan's own service."""
        return load_app(self.env).plans[0].name

    @property
    def _includes_anchor(self) -> bool:
        return any(database.service == self._anchor for database in self.databases)

    async def _keep_topic(self, deployment: str) -> None:
        seen = await survey(self.kafka, deployment)
        if seen.owner not in (None, deployment):
            await self._refuse_or_take_over(f"{seen.owner}, not {deployment}")
        if seen.owner != deployment:
            seen = await claim(self.kafka, deployment, self.databases[0].service, seen)
        if seen.owner not in (None, deployment):
            raise taken_topic_error(self.kafka.topic, f"{seen.owner} claimed it first")

    async def _found_or_join(self, unbound: Sequence[Binding]) -> str:
        seen, first = await survey(self.kafka), unbound[0]
        if rival := await self._find_rival(seen, unbound):
            await self._refuse_or_take_over(rival)
        elif seen.owner:
            return seen.owner
        elif not seen.is_whole and not self._includes_anchor:  # a claim may lie further back
            raise MismatchError(
                f"nothing shows which deployment the {first.service} database belongs to:"
                f" run `saga migrate {self._anchor}` first, and set"
                f" SAGA_{self._anchor.upper()}_DSN here"
            )
        seen = await claim(self.kafka, first.deployment, first.service, seen)
        if rival := await self._find_rival(seen, unbound):
            raise taken_topic_error(self.kafka.topic, rival)
        return seen.owner or first.deployment

    async def _find_rival(self, seen: Survey, unbound: Sequence[Binding]) -> str | None:
        """Evidence that one of these services already has another database on the topic."""
        if any(binding.deployment == seen.owner for binding in unbound):
            return None
        for database in self.databases:
            service = database.service
            if seen.claimant == service:
                return f"{seen.owner}, which has another {service} database"
            orders = seen.orders[service]
            if orders and not await database.fetch_value(_KNOWS_ANY, orders):
                return f"this {service} database wrote none of its newest {service} events"
        return None

    async def _refuse_or_take_over(self, evidence: str) -> None:
        if self.change is not Change.REBIND:
            raise taken_topic_error(self.kafka.topic, evidence)
        async with self.kafka.admin() as admin:
            for database in self.databases:
                if await self.kafka.replicas(admin, database.service):
                    raise MismatchError(
                        f"another deployment's {database.service} service is reading the topic"
                        f" {self.kafka.topic}, so it cannot be taken over: correct SAGA_TOPIC"
                    )

    async def _write(self, database: Database, deployment: str) -> str | None:
        service, was = database.service, await read_binding(database)
        # A copy must not keep production's provider just because the settings name none.
        named = named_provider(self.env, service, SANDBOX if self.change is Change.COPY else None)
        async with database.session() as connection, connection.transaction():
            before = await provider_so_far(self.env, connection, service)
            if self.change is Change.NONE and named and before:
                named = named if is_same_provider(named, before) else None  # start-up decides
            if await connection.fetch(_BIND, deployment, self.kafka.topic, self.cluster_id):
                await connection.execute("DELETE FROM topic_positions")  # they are of another topic
            await record_provider(connection, before, named)
        if (now := await read_binding(database)) == was:
            return None
        provider = f", with the provider `{now.provider}`" if now.provider else ""
        return f"{service}: belongs to the deployment {deployment} on {now.topic}{provider}"


async def _has_orders(database: Database) -> bool:
    if not await database.fetch_value("SELECT to_regclass('saga_state')"):
        return False
    return bool(await database.fetch("SELECT FROM saga_state LIMIT 1"))
