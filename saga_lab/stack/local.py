"""Postgres and Kafka in one folder, provisioned and migrated."""

import asyncio
import secrets
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from saga_lab.stack.connect import LOGICAL_WAL, Connect, drop_slots, tear_down
from saga_lab.stack.databases import provision
from saga_lab.stack.files import make_private_folder
from saga_lab.stack.fleet import Fleet, port_setting
from saga_lab.stack.kafka import Kafka
from saga_lab.stack.ports import free_port
from saga_lab.stack.postgres import Postgres
from saga_lab.stack.process import Process
from saga_runtime.app import load_app
from saga_runtime.settings import Environment, default_ports

DEFAULT_TOPIC = "saga-events"


def fresh_settings(env: Environment | None = None) -> dict[str, str]:
    """A topic, new tokens and free ports, for the app that `env` names or the default one."""
    return {
        "SAGA_APP": load_app(env or {}).module,
        "SAGA_TOPIC": DEFAULT_TOPIC,
        "SAGA_API_TOKEN": secrets.token_hex(24),
        "SAGA_ADMIN_TOKEN": secrets.token_hex(24),
        **{port_setting(service): str(free_port()) for service in default_ports(env or {})},
    }


class LocalStack:
    """Once entered, `env` holds every setting, and `fleet` is ready to start the services.

    It reads no setting from the environment. `settings` add to its own or replace them, except
    for the addresses of its two servers. `prefix` begins the name of each database. With `cdc`,
    Debezium publishes the outboxes, so the services need no relay.
    """

    def __init__(
        self,
        directory: Path,
        settings: Environment | None = None,
        *,
        rebind: bool = False,
        prefix: str = "",
        cdc: bool = False,
    ) -> None:
        self._rebind = rebind
        self._prefix = prefix
        self._cdc = cdc
        self.directory = make_private_folder(directory)
        self.postgres = Postgres(self.directory / "postgres")
        if cdc or self.postgres.has_slots:
            self.postgres.settings |= LOGICAL_WAL
        self.kafka = Kafka(self.directory / "kafka")
        self.connect: Connect | None = None
        self.env = fresh_settings(settings) | dict(settings or {})
        self.app = load_app(self.env)
        self.fleet = Fleet(self.env, self.directory / "logs")
        self.addresses: dict[str, str] = {}

    @property
    def servers(self) -> list[Process]:
        return [self.postgres, self.kafka, *filter(None, [self.connect])]

    async def __aenter__(self) -> Self:
        # These are slow to import.
        from saga_ops.deployment.binding import Change
        from saga_ops.migrate import migrate

        async with AsyncExitStack() as started:
            for part in (self.postgres, self.kafka, self.fleet):
                started.push_async_callback(part.stop)
            try:
                async with asyncio.TaskGroup() as servers:
                    servers.create_task(self._start_postgres())
                    servers.create_task(self.kafka.start())
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
            self.addresses["SAGA_KAFKA_BOOTSTRAP"] = self.kafka.bootstrap
            self.env |= self.addresses
            await migrate(self.env, change=Change.REBIND if self._rebind else Change.NONE)
            admin_dsn, services = self.postgres.admin_dsn, self.app.services
            if self._cdc:
                self.connect = Connect(self.directory / "connect", admin_dsn, self.env, services)
                await self.connect.set_up()
                await started.enter_async_context(self.connect)
            elif (self.directory / "connect").exists():
                await tear_down(admin_dsn, self.env, services)
            self._started = started.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._started.aclose()

    async def _start_postgres(self) -> None:
        await self.postgres.start()
        await drop_slots(self.postgres.admin_dsn)  # an earlier run's would keep all new WAL
        self.addresses |= await provision(self.postgres.admin_dsn, self.app.services, self._prefix)
