"""Debezium on a standalone Kafka Connect, with just what `saga cdc` prints for users' own."""

import asyncio
import json
import os
import secrets
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

import asyncpg

from outbox_relay.cdc.connector import PASSWORD_VARIABLE, Connector
from saga_lab.stack.files import make_private_folder, remember, write_private
from saga_lab.stack.jars import connect_jars
from saga_lab.stack.kafka import JAVA_OPTIONS, write_properties
from saga_lab.stack.ports import LOOPBACK, remembered_port
from saga_lab.stack.prerequisites import find_java
from saga_lab.stack.process import Process
from saga_runtime.kafka.settings import KafkaSettings
from saga_runtime.postgres.slot import SLOT, SLOT_PREFIX
from saga_runtime.settings import Environment

# What Postgres needs. Each service takes a slot and a sender.
LOGICAL_WAL = {"wal_level": "logical", "max_replication_slots": "100", "max_wal_senders": "100"}

_STANDALONE = "org.apache.kafka.connect.cli.ConnectStandalone"
_JSON = "org.apache.kafka.connect.json.JsonConverter"
_WORKER = {
    "key.converter": _JSON,  # a worker must name these, though each connector has its own
    "value.converter": _JSON,
    "plugin.discovery": "service_load",
    "offset.storage.file.filename": "offsets",
    "offset.flush.interval.ms": "1000",  # how often a slot moves on
    "config.providers": "env",
    "config.providers.env.class": "org.apache.kafka.common.config.provider.EnvVarConfigProvider",
    "config.providers.env.param.allowlist.pattern": PASSWORD_VARIABLE,
}
_STREAMING = """
    SELECT count(*) FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
    WHERE slot_name = ANY($1) AND state IN ('catchup', 'streaming')
"""


class Connect(Process):
    """One connector for each service. Call `set_up` before the first start."""

    def __init__(
        self, directory: Path, admin_dsn: str, env: Environment, services: Iterable[str]
    ) -> None:
        self.directory = make_private_folder(directory)
        super().__init__("Kafka Connect", self.directory / "connect.log")
        self.connectors = [Connector(env, service) for service in services]
        self.port = remembered_port(self.directory / "port")
        self._admin_dsn = admin_dsn
        self._bootstrap = KafkaSettings.read(env).kafka_bootstrap
        self._password = remember(self.directory / "password", secrets.token_hex(24))

    async def set_up(self) -> None:
        """Prepares the databases, and writes every file that the worker needs."""
        for connector in self.connectors:
            password = f"ALTER ROLE {connector.role} PASSWORD '{self._password}'"
            async with _connected(self._admin_dsn, connector.database) as admin:
                for statement in [*connector.setup_sql(), password]:
                    await admin.execute(statement)
            write_private(self.directory / _file_of(connector), json.dumps(connector.as_json()))
        # The REST API has no login, can run code, and cannot be turned off. But nobody can connect
        # to an HTTPS listener that has no certificate.
        rest = f"https://{LOOPBACK}:{self.port}"
        worker = {**_WORKER, "bootstrap.servers": self._bootstrap, "listeners": rest}
        write_properties(self.directory / "worker.properties", worker)

    async def _prepare(self) -> None:
        java = await asyncio.to_thread(find_java)
        run = [str(java), *JAVA_OPTIONS, "-cp", str(await connect_jars(java) / "*")]
        self._command = [*run, _STANDALONE, "worker.properties", *map(_file_of, self.connectors)]
        env = {**os.environ, PASSWORD_VARIABLE: self._password}
        self._options = {"cwd": self.directory, "env": env}

    async def _is_ready(self) -> bool:
        await asyncio.sleep(0.2)
        slots = [connector.slot for connector in self.connectors]
        with suppress(OSError, asyncpg.PostgresError):  # chaos may have killed Postgres too
            async with _connected(self._admin_dsn) as admin:
                return bool(await admin.fetchval(_STREAMING, slots) == len(slots))
        return False


async def tear_down(admin_dsn: str, env: Environment, services: Sequence[str]) -> None:
    """Of those that are set up for CDC. Connect must have stopped."""
    for connector in (Connector(env, service) for service in services):
        async with _connected(admin_dsn, connector.database) as admin:
            if await admin.fetch(SLOT):
                for statement in connector.teardown_sql():
                    await admin.execute(statement)


async def drop_slots(admin_dsn: str) -> None:
    """Of every deployment on the server. Nothing is lost, as sweepers resend what was unsent."""
    async with _connected(admin_dsn) as admin:
        await admin.execute(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots"
            " WHERE starts_with(slot_name, $1)",
            SLOT_PREFIX,
        )


def _file_of(connector: Connector) -> str:
    return f"{connector.slot}.json"


@asynccontextmanager
async def _connected(
    admin_dsn: str, database: str = "postgres"
) -> AsyncIterator[asyncpg.Connection[asyncpg.Record]]:
    dsn = urlsplit(admin_dsn)._replace(path=f"/{quote(database, safe='')}").geturl()
    connection = await asyncpg.connect(dsn, timeout=5)
    try:
        yield connection
    finally:
        connection.terminate()
