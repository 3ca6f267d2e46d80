"""A PostgreSQL server on loopback, from the machine's own binaries."""

import asyncio
import os
import pwd
import secrets
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import asyncpg

from saga_lab.stack.files import building, make_private_folder, remember
from saga_lab.stack.ports import LOOPBACK, remembered_port
from saga_lab.stack.prerequisites import find_postgres, find_ps
from saga_lab.stack.process import POLL_S, Process

ADMIN = "postgres"
SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    "max_connections": "500",
    "fsync": "on",
}


class Postgres(Process):
    """Its data, port and password are kept in `directory`. `settings` apply at each start."""

    stop_timeout_s = 60.0
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave
    orphan_signal = signal.SIGQUIT  # as prompt as SIGKILL, and frees its shared memory

    def __init__(self, directory: Path, settings: Mapping[str, str] | None = None) -> None:
        self.directory = make_private_folder(directory)
        super().__init__("Postgres", self.directory / "postgres.log")
        self.port = remembered_port(self.directory / "port")
        self.settings = {**SETTINGS, "port": str(self.port), **(settings or {})}
        password = remember(self.directory / "password", secrets.token_hex(24))
        self.admin_dsn = (
            f"postgresql://{ADMIN}:{password}@{LOOPBACK}:{self.port}/postgres?sslmode=disable"
        )

    @property
    def has_slots(self) -> bool:
        """If so, it refuses to start without `wal_level=logical`."""
        return any(self.directory.glob("data/pg_replslot/*"))

    async def start(self) -> None:
        with _access_to(self.directory) as (self._path, self._options):
            await super().start()

    async def kill(self) -> None:
        # A new server refuses to start while any backend of the old one holds its memory.
        self._signal_group(signal.SIGSTOP)
        try:
            while self._signal_backends(signal.SIGKILL):
                await asyncio.sleep(POLL_S)
        finally:
            await super().kill()

    async def _prepare(self) -> None:
        data = self.directory / "data"
        version = (data / "PG_VERSION").read_text().strip() if data.exists() else None
        binaries = await asyncio.to_thread(find_postgres, version)
        if not data.exists():
            with building(data) as draft:
                await self._initialize(binaries, draft)
        flags = [f"--{name}={value}" for name, value in self.settings.items()]
        self._command = [binaries / "postgres", "-D", self._path / data.name, *flags]

    async def _initialize(self, binaries: Path, data: Path) -> None:
        if "user" in self._options:
            for path in (data, self.directory / "password"):
                os.chown(path, self._options["user"], self._options["group"])
        command = [
            str(binaries / "initdb"),
            f"--pgdata={self._path / data.name}",
            f"--username={ADMIN}",
            f"--pwfile={self._path / 'password'}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-locale",
        ]
        await Process("initdb", self.log_path, command, self._options).complete()

    async def _is_ready(self) -> bool:
        try:
            connection = await asyncpg.connect(self.admin_dsn, timeout=5)
        except OSError, asyncpg.CannotConnectNowError, asyncpg.PostgresConnectionError:
            return False
        await connection.close()
        return True

    def _signal_family(self, number: signal.Signals) -> None:
        self._signal_group(number)
        self._signal_backends(number)

    def _signal_backends(self, number: signal.Signals) -> bool:
        """Each leads a session of its own, out of a group signal's reach. True if any lived."""
        if not self.is_running:
            return False
        listing = subprocess.check_output(
            [find_ps(), "-A", "-o", "pid=", "-o", "ppid=", "-o", "stat="],
            text=True,
            start_new_session=True,
        )
        backends = [
            int(pid)
            for pid, parent, state in map(str.split, listing.splitlines())
            if int(parent) == self.pid and not state.startswith("Z")
        ]
        for pid in backends:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return bool(backends)


@contextmanager
def _access_to(directory: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The path by which Postgres reaches `directory`, and the options to start it with.

    It refuses to run as root, and another user cannot walk to a folder below a private one. So
    root hands that user the folder already open.
    """
    options = {"cwd": "/", "env": {"PATH": os.defpath, "LC_ALL": "C"}}
    if os.geteuid() != 0:
        yield directory, options
        return
    try:
        user = pwd.getpwnam("postgres")
    except KeyError:
        user = pwd.getpwnam("nobody")
    identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
    directory.chmod(0o711)
    opened = os.open(directory, os.O_RDONLY)
    try:
        yield Path(f"/proc/self/fd/{opened}"), {**options, **identity, "pass_fds": [opened]}
    finally:
        os.close(opened)
