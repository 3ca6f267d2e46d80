"""The makers' own builds of Kafka and Debezium, fetched once through Maven into a cache folder."""

import asyncio
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from saga_lab.stack.files import building, make_private_folder, try_lock
from saga_lab.stack.prerequisites import find_maven
from saga_lab.stack.process import POLL_S, Process

KAFKA_VERSION = "4.4.0"
DEBEZIUM_VERSION = "3.7.1.Final"
FETCH_TIMEOUT_S = 900
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_LOGGER = "org.slf4j:slf4j-simple:1.7.36"
CONNECT_ARTIFACTS = (
    *(f"org.apache.kafka:connect-{p}:{KAFKA_VERSION}" for p in ("runtime", "json", "transforms")),
    f"io.debezium:debezium-connector-postgres:{DEBEZIUM_VERSION}",
    _LOGGER,
)


async def kafka_jars(java: Path) -> Path:
    artifacts = [f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}", _LOGGER]
    return await _cached(f"kafka-{KAFKA_VERSION}", f"Kafka {KAFKA_VERSION}", artifacts, java)


async def connect_jars(java: Path) -> Path:
    name = f"connect-{KAFKA_VERSION}-debezium-{DEBEZIUM_VERSION}"
    return await _cached(name, f"Debezium {DEBEZIUM_VERSION}", CONNECT_ARTIFACTS, java)


async def _cached(name: str, title: str, artifacts: Sequence[str], java: Path) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "saga-checkout"
    jars = cache.absolute() / name
    if not jars.exists():
        with (make_private_folder(cache) / "lock").open("a") as lock:
            while not try_lock(lock):
                await asyncio.sleep(POLL_S)
            if not jars.exists():
                await _fetch(jars, title, artifacts, java)
    return jars


async def _fetch(jars: Path, title: str, artifacts: Sequence[str], java: Path) -> None:
    command = [str(find_maven()), "--batch-mode", "--strict-checksums", "-DoutputDirectory=."]
    print(f"Fetching {title} through Maven into {jars}, once.", file=sys.stderr)
    with building(jars) as draft:
        (draft / "pom.xml").write_text(_pom(artifacts))
        env = {**os.environ, "PATH": os.pathsep.join([str(java.parent), *os.get_exec_path()])}
        options = {"cwd": draft, "env": env}
        maven = Process("Maven", jars.with_name("maven.log"), [*command, COPY_JARS], options)
        await maven.complete(FETCH_TIMEOUT_S)


def _pom(artifacts: Sequence[str]) -> str:
    named = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format
    dependencies = (f"<dependency>{named(*each.split(':'))}</dependency>" for each in artifacts)
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{named('local', 'jars', 1)}"
        f"<dependencies>{''.join(dependencies)}</dependencies></project>"
    )
