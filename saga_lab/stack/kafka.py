"""An Apache Kafka broker in KRaft mode, on loopback."""

import asyncio
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path

from saga_lab.stack.files import building, make_private_folder, write_private
from saga_lab.stack.jars import kafka_jars
from saga_lab.stack.ports import LOOPBACK, remembered_port
from saga_lab.stack.prerequisites import find_java
from saga_lab.stack.process import Process

PROPERTIES_FILE = "server.properties"
PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
    "num.network.threads": "1",
    "num.io.threads": "2",
    # A killed broker cannot register again until its old session has expired.
    "broker.session.timeout.ms": "3000",
    "broker.heartbeat.interval.ms": "500",
}
JAVA_OPTIONS = (
    "-Xmx512m",
    "-XX:+UseSerialGC",
    # The optimizing compiler would spend minutes of a small machine's CPU to save seconds.
    "-XX:TieredStopAtLevel=1",
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
)


class Kafka(Process):
    """Its data and ports are kept in `directory`. `properties` apply at each start.

    For a cluster, give the brokers one `cluster_id`, set each one's `node.id` and
    `controller.quorum.voters` in `properties`, and start them together.
    """

    stop_timeout_s = 30.0

    def __init__(
        self,
        directory: Path,
        properties: Mapping[str, str] | None = None,
        cluster_id: str | None = None,
        format_options: Sequence[str] = (),
    ) -> None:
        self.directory = make_private_folder(directory)
        super().__init__("Kafka", self.directory / "kafka.log", options={"cwd": self.directory})
        self.cluster_id = cluster_id or secrets.token_urlsafe(16)
        self._format_options = format_options
        self.port = remembered_port(self.directory / "port")
        self.controller_port = remembered_port(self.directory / "controller-port")
        self.bootstrap = f"{LOOPBACK}:{self.port}"
        controller = f"{LOOPBACK}:{self.controller_port}"
        self.properties = {
            **PROPERTIES,
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"PLAINTEXT://{self.bootstrap},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.bootstrap}",
            **(properties or {}),
        }

    async def _prepare(self) -> None:
        java = await asyncio.to_thread(find_java)
        run = [str(java), *JAVA_OPTIONS, "-cp", str(await kafka_jars(java) / "*")]
        data = self.directory / "data"
        if not data.exists():
            with building(data) as draft:
                self._write_properties(draft)
                tool = ["kafka.tools.StorageTool", "format"]
                command = [*run, *tool, f"--cluster-id={self.cluster_id}", "-c", PROPERTIES_FILE]
                command += self._format_options
                await Process("Kafka's formatter", self.log_path, command, self._options).complete()
        self._write_properties(data)
        self._command = [*run, "kafka.Kafka", PROPERTIES_FILE]

    def _write_properties(self, data: Path) -> None:
        # A relative path, as Kafka would split an absolute one at any comma in it.
        properties = {**self.properties, "log.dirs": data.name}
        write_properties(self.directory / PROPERTIES_FILE, properties)

    async def _is_ready(self) -> bool:
        # The log, unlike a client, does not depend on how the listeners are secured.
        return "Kafka Server started" in self.output()


def write_properties(path: Path, properties: Mapping[str, str]) -> None:
    write_private(path, "".join(f"{k}={_escaped(v)}\n" for k, v in properties.items()))


def _escaped(value: str) -> str:
    """Java reads a properties file as Latin-1, with escapes for UTF-16 code units."""
    return "".join(
        character
        if " " <= character <= "~" and character != "\\"
        else "\\u" + character.encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")
        for character in value
    )
