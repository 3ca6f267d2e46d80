"""Apache's own build of the broker, fetched once through Maven into the user's cache folder."""

import asyncio
import os
import sys
from pathlib import Path

from saga_lab.stack.files import building, make_private_folder, try_lock
from saga_lab.stack.prerequisites import find_maven
from saga_lab.stack.process import POLL_S, Process

KAFKA_VERSION = "4.4.0"
FETCH_TIMEOUT_S = 900
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
POM = f"""\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""


async def kafka_jars(java: Path) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "saga-checkout"
    jars = cache.absolute() / f"kafka-{KAFKA_VERSION}"
    if not jars.exists():
        with (make_private_folder(cache) / "lock").open("a") as lock:
            while not try_lock(lock):
                await asyncio.sleep(POLL_S)
            if not jars.exists():
                await _fetch(jars, java)
    return jars


async def _fetch(jars: Path, java: Path) -> None:
    command = [str(find_maven()), "--batch-mode", "--strict-checksums", "-DoutputDirectory=."]
    print(f"Fetching Kafka {KAFKA_VERSION} through Maven into {jars}, once.", file=sys.stderr)
    with building(jars) as draft:
        (draft / "pom.xml").write_text(POM)
        env = {**os.environ, "PATH": os.pathsep.join([str(java.parent), *os.get_exec_path()])}
        options = {"cwd": draft, "env": env}
        maven = Process("Maven", jars.with_name("maven.log"), [*command, COPY_JARS], options)
        await maven.complete(FETCH_TIMEOUT_S)
