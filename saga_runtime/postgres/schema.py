"""Forward-only migrations: the numbered SQL files in a package's `migrations` folder."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Self

import asyncpg

from saga_runtime.errors import UserError, describe
from saga_runtime.postgres.database import TIMEOUT_S, Connection, Database

_LOCK = 0x5A6A  # any constant: it makes two migrations at once take turns
_SCRIPT_FAULTS = (
    asyncpg.SyntaxOrAccessError,
    asyncpg.DataError,
    asyncpg.IntegrityConstraintViolationError,
)


@dataclass(frozen=True)
class Migrations:
    """One service's, which follow the runtime's own."""

    scripts: Mapping[str, str]  # SQL in the order to apply it, by "owner/name"
    owners: frozenset[str]  # a database with any other owner's scripts is another service's
    command: str = "saga migrate"

    @classmethod
    def of_package(cls, package: str) -> Self:
        if not (folder := files(package) / "migrations").is_dir():
            raise UserError(f"{package} has no `migrations` folder")
        return cls(scripts_in(folder, package), frozenset({package}), f"saga migrate {package}")


def scripts_in(folder: Traversable, owner: str) -> dict[str, str]:
    found = sorted(folder.iterdir(), key=lambda file: file.name) if folder.is_dir() else []
    return {
        f"{owner}/{script.name}": script.read_text(encoding="utf-8")
        for script in found
        if script.name.endswith(".sql")
    }


async def migrate(database: Database, migrations: Migrations) -> list[str]:
    """Applies, in one transaction, all that is pending; returns which."""
    async with database.session() as connection, connection.transaction(isolation="read_committed"):
        await connection.execute("SELECT pg_advisory_xact_lock($1)", _LOCK)
        await connection.execute(
            "CREATE TABLE IF NOT EXISTS saga_migrations"
            " (name text PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())"
        )
        await connection.execute("ALTER TABLE saga_migrations ADD IF NOT EXISTS digest text")
        pending = await _pending(connection, database, migrations)
        await _refuse_edited(connection, migrations)
        for name, sql in pending.items():
            try:
                await connection.execute(sql)
            except _SCRIPT_FAULTS as error:
                raise UserError(f"{name} failed, and nothing changed: {describe(error)}") from None
            record = "INSERT INTO saga_migrations (name, digest) VALUES ($1, $2)"
            await connection.execute(record, name, _digest(sql))
    return list(pending)


async def require_migrated(database: Database, migrations: Migrations) -> None:
    """A newer schema passes, so that old and new replicas can overlap in an upgrade."""
    async with database.session() as connection, asyncio.timeout(TIMEOUT_S):
        if pending := await _pending(connection, database, migrations):
            raise UserError(
                f"the {database.service} database lacks {', '.join(pending)}:"
                f" run `{migrations.command}`"
            )


async def _refuse_edited(connection: Connection, migrations: Migrations) -> None:
    """A script runs once, so an edit to it would be ignored without a word."""
    for name, digest in await connection.fetch("SELECT name, digest FROM saga_migrations"):
        sql = migrations.scripts.get(name)
        if sql and digest and name.endswith(".sql") and digest != _digest(sql):
            raise UserError(
                f"{name} was changed after it was applied: put it back as it was,"
                " and make the change in a new file with the next number"
            )


def _digest(sql: str) -> str:
    """Blind to white space, such as the line endings of another checkout."""
    return sha256(" ".join(sql.split()).encode()).hexdigest()[:16]


async def _pending(
    connection: Connection, database: Database, migrations: Migrations
) -> dict[str, str]:
    applied: set[str] = set()
    if await connection.fetchval("SELECT to_regclass('saga_migrations')"):
        applied = {row[0] for row in await connection.fetch("SELECT name FROM saga_migrations")}
    owners = ("saga_runtime", *migrations.owners)
    if others := {name.partition("/")[0] for name in applied}.difference(owners):
        raise UserError(
            f"SAGA_{database.service.upper()}_DSN names the database of {min(others)}:"
            " each service needs its own"
        )
    scripts = {**Migrations.of_package("saga_runtime").scripts, **migrations.scripts}
    return {name: sql for name, sql in scripts.items() if name not in applied}
