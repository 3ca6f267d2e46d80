"""Dumps one service's database, and puts such a dump back in its place."""

import asyncio
from pathlib import Path
from urllib.parse import unquote, urlsplit

import asyncpg

from saga_lab.stack.prerequisites import find_postgres
from saga_lab.stack.process import Process


class Backup:
    def __init__(self, admin_dsn: str, dsn: str, folder: Path) -> None:
        self._admin_dsn = admin_dsn
        self._name = unquote(urlsplit(dsn).path[1:])  # of the database, and of its owner
        self._file = folder / f"{self._name}.dump"

    async def take(self) -> None:
        await self._run("pg_dump", self._name, "--format=c", "--compress=0", f"--file={self._file}")

    async def restore(self) -> None:
        """Into a new database, which then takes the name, so that nobody sees it half restored."""
        name, new = self._name, f"{self._name}_new"
        admin = await asyncpg.connect(self._admin_dsn)
        try:
            await admin.execute(f'CREATE DATABASE "{new}" OWNER "{name}" TEMPLATE template0')
            await self._run("pg_restore", new, "--single-transaction", str(self._file))
            await admin.execute(f'DROP DATABASE "{name}" (FORCE)')
            await admin.execute(f'ALTER DATABASE "{new}" RENAME TO "{name}"')
        finally:
            await admin.close()

    async def _run(self, program: str, database: str, *arguments: str) -> None:
        binaries = await asyncio.to_thread(find_postgres, None)
        admin = urlsplit(self._admin_dsn)
        # The password goes in the environment, as anyone can read a command line.
        address = admin.netloc.replace(f":{admin.password}@", "@")
        url = admin._replace(netloc=address, path=f"/{database}").geturl()
        command = [(binaries / "postgres").resolve().with_name(program), f"--dbname={url}"]
        options = {"env": {"PGPASSWORD": unquote(admin.password or "")}}
        log = self._file.with_suffix(".log")
        await Process(program, log, [*map(str, command), *arguments], options).complete(600)
