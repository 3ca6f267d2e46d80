"""Restate: its makers' server, which calls the SDK over HTTP/2."""

from collections.abc import Mapping

import aiohttp

from benchmarks.contenders.peer import Peer
from benchmarks.installing import restate_server
from saga_lab.stack import Process, free_port
from saga_lab.stack.ports import LOOPBACK

# The default, 24, leaves room for a cluster. On one small node, fewer make larger batches:
# one takes about a quarter less CPU a saga than four.
PARTITIONS = 1
# The most log records that a partition applies in one write. The default is 32.
COMMAND_BATCH = 256
CONFIG = """
listen-mode = "tcp"
bind-ip = "{host}"
advertised-host = "{host}"
bind-port = {node_port}
disable-telemetry = true
default-num-partitions = {partitions}

# Neither a log line for each invocation, nor statistics that nobody reads.
log-filter = "warn"
log-disable-ansi-codes = true
disable-prometheus = true
rocksdb-perf-level = "disable"
rocksdb-disable-statistics = true

[log-server]
rocksdb-disable-wal-fsync = false  # the default: a step is on disk before the next starts

[worker]
max-command-batch-size = {command_batch}

[admin]
bind-port = {admin_port}

[ingress]
bind-port = {ingress_port}
"""


class _Server(Process):
    stop_timeout_s = 0.0  # its data is thrown away
    admin_url: str
    ingress_url: str
    app_url: str

    async def _is_ready(self) -> bool:
        """Registers the app, which may be repeated, and invokes it."""
        try:
            async with aiohttp.ClientSession(raise_for_status=True) as http:
                await http.post(f"{self.admin_url}/deployments", json={"uri": self.app_url})
                ping = f"{self.ingress_url}/Checkout/start-up/ping"
                await http.post(ping, skip_auto_headers=["Content-Type"])
        except aiohttp.ClientError:
            return False
        return True


class Restate(Peer):
    title = "Restate"
    app = "restate"
    workers = 1
    http_version = 2  # so that an invocation streams its steps, and is not replayed after each

    @classmethod
    def install(cls) -> None:
        super().install()
        restate_server()

    async def start(self, stock: Mapping[str, int], provider_latency_ms: int) -> None:
        await super().start(stock, provider_latency_ms)
        app_port, admin_port, self.port = self.port, free_port(), free_port()
        config = self.directory / "restate.toml"
        config.write_text(
            CONFIG.format(
                host=LOOPBACK,
                node_port=free_port(),
                admin_port=admin_port,
                ingress_port=self.port,
                partitions=PARTITIONS,
                command_batch=COMMAND_BATCH,
            )
        )
        server = _Server(
            "Restate's server",
            self.directory / "restate.log",
            [restate_server(), "--no-logo", "--config-file", config],
            {"cwd": self.directory, "env": {}},
        )
        server.admin_url, server.ingress_url, server.app_url = (
            f"http://{LOOPBACK}:{port}" for port in (admin_port, self.port, app_port)
        )
        self.components["Restate"] = await self.running.enter_async_context(server)

    def path(self, order_id: bytes) -> bytes:
        return b"/Checkout/%b/run" % order_id
