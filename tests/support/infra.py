"""Where the tests' Postgres and Kafka come from."""

import asyncio
import gc
import secrets
import warnings
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass

from docker.errors import DockerException
from testcontainers.community.postgres import PostgresContainer
from testcontainers.core.container import DockerContainer
from testcontainers.core.docker_client import DockerClient
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

from saga_lab.stack import Kafka, Postgres, free_port
from saga_lab.stack.ports import LOOPBACK
from tests.support.images import IMAGES, ROOT


@dataclass
class Infra:
    admin_dsn: str
    bootstrap: str


@asynccontextmanager
async def local_infra(directory):
    postgres, kafka = Postgres(directory / "postgres"), Kafka(directory / "kafka")
    try:
        await asyncio.gather(postgres.start(), kafka.start())
        yield Infra(postgres.admin_dsn, kafka.bootstrap)
    finally:
        await asyncio.gather(postgres.stop(), kafka.stop())


@asynccontextmanager
async def container_infra():
    """The images and settings of compose.yaml, published on loopback only."""
    password, postgres_port, kafka_port = secrets.token_hex(24), free_port(), free_port()
    bootstrap = f"{LOOPBACK}:{kafka_port}"
    postgres = PostgresContainer(
        IMAGES["postgres"],
        username="postgres",
        password=password,
        dbname="postgres",
        command=["postgres", "-c", "max_connections=500"],
        shm_size="256m",
    )
    kafka = (
        DockerContainer(IMAGES["kafka"])
        .with_env_file(ROOT / "deploy/kafka.env")
        .with_env("KAFKA_ADVERTISED_LISTENERS", f"CLIENT://{bootstrap},BROKER://localhost:9093")
        .waiting_for(LogMessageWaitStrategy("Kafka Server started"))
    )
    # `with_bind_ports` would publish them on every interface.
    postgres.ports = {"5432": (LOOPBACK, postgres_port)}
    kafka.ports = {"9092": (LOOPBACK, kafka_port)}
    with postgres, kafka:
        address = f"{LOOPBACK}:{postgres_port}"
        yield Infra(
            f"postgresql://postgres:{password}@{address}/postgres?sslmode=disable", bootstrap
        )


def docker_answers():
    """An engine on another machine does not count: its loopback is not ours."""
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        with suppress(DockerException), closing(DockerClient(timeout=5).client) as engine:
            return engine.api.base_url == "http+docker://localhost" and engine.ping()
        gc.collect()  # docker-py leaves open the socket that failed to connect
    return False
