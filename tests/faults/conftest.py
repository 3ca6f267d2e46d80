"""Servers that a test may kill, pause and restart."""

import asyncio
from copy import copy

import pytest

from saga_lab.stack import Kafka, Postgres
from tests.support.infra import Infra
from tests.support.system import deployed


@pytest.fixture(scope="session")
async def own_servers(tmp_path_factory):
    """Child processes even where the others are containers, as a test signals them."""
    directory = tmp_path_factory.mktemp("own")
    servers = Postgres(directory / "postgres"), Kafka(directory / "kafka")
    try:
        yield servers
    finally:
        await asyncio.gather(*(server.stop() for server in servers))


@pytest.fixture
async def own(own_servers, tmp_path):
    """Like `system`, but `own.postgres` and `own.kafka` are its servers, left in any state.

    What `system.kafka` is, the maker of Kafka clients, is here `own.kafka_clients`.
    """
    await asyncio.gather(*(server.start() for server in own_servers if not server.is_running))
    postgres, kafka = own_servers
    async with deployed(Infra(postgres.admin_dsn, kafka.bootstrap), tmp_path) as system:
        own = copy(system)
        own.postgres, own.kafka, own.kafka_clients = postgres, kafka, system.kafka
        own.publish, own.caught_up = system.publish, system.caught_up
        try:
            yield own
        finally:
            postgres.resume()
            kafka.resume()
