"""Servers that can do logical decoding, and a deployment with a real Debezium to start and stop."""

import asyncio

import pytest

from checkout import SERVICES
from saga_lab.stack import Connect, Kafka, Postgres
from saga_lab.stack.connect import LOGICAL_WAL, drop_slots
from tests.support.infra import Infra
from tests.support.system import deployed


@pytest.fixture(scope="package")
async def logical_infra(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cdc")
    postgres, kafka = Postgres(directory / "postgres", LOGICAL_WAL), Kafka(directory / "kafka")
    try:
        await asyncio.gather(postgres.start(), kafka.start())
        yield Infra(postgres.admin_dsn, kafka.bootstrap)
    finally:
        await asyncio.gather(postgres.stop(), kafka.stop())


@pytest.fixture
async def cdc(logical_infra, tmp_path):
    """Like `system`. `cdc.connect` is neither set up nor started."""
    async with deployed(logical_infra, tmp_path) as system:
        system.admin_dsn = logical_infra.admin_dsn
        system.connect = Connect(tmp_path / "connect", system.admin_dsn, system.env, SERVICES)
        try:
            yield system
        finally:
            await system.connect.stop()
    await drop_slots(logical_infra.admin_dsn)
