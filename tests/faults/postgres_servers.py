"""What stands between a service and its Postgres, or beside it: a proxy, a pooler, a standby."""

import asyncio
import os
import shutil
import subprocess
from contextlib import suppress
from urllib.parse import urlsplit

import asyncpg

from checkout import SERVICES
from saga_lab.stack import Postgres, Process, free_port
from saga_lab.stack.ports import LOOPBACK
from saga_lab.stack.prerequisites import find_pgbouncer

DSNS = [f"SAGA_{service.upper()}_DSN" for service in SERVICES]


def dsns_at(env, *ports):
    """The services' DSNs, pointed at these ports on loopback."""
    hosts = ",".join(f"{LOOPBACK}:{port}" for port in ports)
    return {
        name: env[name].replace(urlsplit(env[name]).netloc.split("@")[1], hosts) for name in DSNS
    }


async def as_admin(postgres, *statements):
    """The last statement's value."""
    connection = await asyncpg.connect(postgres.admin_dsn)
    try:
        return [await connection.fetchval(statement) for statement in statements][-1]
    finally:
        await connection.close()


class Proxy:
    """A network that can go silent: it then passes nothing on, and closes nothing."""

    def __init__(self, env):
        self._upstream_port = urlsplit(env[DSNS[0]]).port
        self._port = free_port()
        self.env = dsns_at(env, self._port)
        self.is_silent = False
        self._marker = None
        self._links = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._link, LOOPBACK, self._port)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for link in self._links:
            link.cancel()
        await asyncio.gather(*self._links)

    def swallow_from(self, marker, is_delivered):
        """Goes silent at the first statement that holds `marker`, or just after passing it on."""
        self._marker, self._is_delivered = marker.encode(), is_delivered

    def heal(self):
        """A connection that lost traffic stays silent."""
        self.is_silent = False

    async def _link(self, from_client, to_client):
        self._links.add(asyncio.current_task())
        from_server, to_server = await asyncio.open_connection(LOOPBACK, self._upstream_port)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(
                self._pump(from_client, to_server), self._pump(from_server, to_client)
            )
        to_client.transport.abort()
        to_server.transport.abort()

    async def _pump(self, source, sink):
        with suppress(ConnectionError):
            while (data := await source.read(65536)) and not self.is_silent:
                if self._marker and self._marker in data:
                    self._marker, self.is_silent = None, True
                    data = data if self._is_delivered else b""
                sink.write(data)
                await sink.drain()
        if self.is_silent:
            await asyncio.Future()
        sink.close()


class PgBouncer(Process):
    """In front of the databases that `env` names. Its own `env` holds their DSNs through it."""

    def __init__(self, env, directory, **settings):
        program, port = find_pgbouncer(), free_port()
        self.env = dsns_at(env, port)
        dsns = [urlsplit(env[name]) for name in DSNS]
        users, config = directory / "pgbouncer.users", directory / "pgbouncer.ini"
        users.write_text("".join(f'"{dsn.username}" "{dsn.password}"\n' for dsn in dsns))
        settings |= {
            "listen_addr": LOOPBACK,
            "listen_port": port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256",
            "auth_file": users,
        }
        if os.geteuid() == 0:  # it refuses to stay root
            settings["user"] = "nobody"
        if _version_of(program) >= (1, 21):
            settings["max_prepared_statements"] = 200
        lines = ["[databases]", f"* = host={LOOPBACK} port={dsns[0].port}", "[pgbouncer]"]
        config.write_text("\n".join([*lines, *(f"{k} = {v}" for k, v in settings.items()), ""]))
        super().__init__("PgBouncer", directory / "pgbouncer.log", [program, config])

    async def _is_ready(self):
        return "process up" in self.output()

    async def stop(self):
        await self.kill()  # newer ones would wait for every client to leave


def _version_of(pgbouncer):
    number = subprocess.check_output([pgbouncer, "--version"], text=True).split()[1]
    return tuple(map(int, number.split(".")[:2]))


class Standby(Postgres):
    """Streams from `primary`, which then acknowledges no commit that this one lacks."""

    def __init__(self, directory, primary):
        directory.mkdir()
        shutil.copy(primary.directory / "password", directory)
        super().__init__(directory)
        self._primary = primary

    async def start(self):
        await super().start()
        synchronous = "ALTER SYSTEM SET synchronous_standby_names = '*'"
        await as_admin(self._primary, synchronous, "SELECT pg_reload_conf()")
        async with asyncio.timeout(30):
            state = "SELECT sync_state FROM pg_stat_replication"
            while await as_admin(self._primary, state) != "sync":
                await asyncio.sleep(0.05)

    async def promote(self):
        assert await as_admin(self, "SELECT pg_promote()")

    async def _initialize(self, binaries, data):
        if "user" in self._options:
            os.chown(data, self._options["user"], self._options["group"])
        data.chmod(0o700)
        command = [
            (binaries / "postgres").resolve().with_name("pg_basebackup"),
            f"--pgdata={self._path / data.name}",
            f"--dbname={self._primary.admin_dsn}",
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
        ]
        await Process("pg_basebackup", self.log_path, command, self._options).complete()
