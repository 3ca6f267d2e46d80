"""Forward-only migrations: the numbered SQL files in a package's `migrations` folder."""

import asyncio
from importlib.resources import files

import asyncpg

from saga_runtime.errors import UserError, describe
from saga_runtime.postgres.database import TIMEOUT_S, Connection, Database
from saga_runtime.settings import SERVICES

_LOCK = 0x5A6A  # any constant: it makes two migrations at once take turns
_SCRIPT_FAULTS = (
    asyncpg.SyntaxOrAccessError,
    asyncpg.DataError,
    asyncpg.IntegrityConstraintViolationError,
)


async def migrate(database: Database, package: str) -> list[str]:
    """Applies, in one transaction, what the runtime and `package` have pending; returns which."""
    async with database.session() as connection, connection.transaction(isolation="read_committed"):
        await connection.execute("SELECT pg_advisory_xact_lock($1)", _LOCK)
        await connection.execute(
            "CREATE TABLE IF NOT EXISTS saga_migrations"
            " (name text PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())"
        )
        pending = await _pending(connection, database, package)
        for name, sql in pending.items():
            try:
                await connection.execute(sql)
            except _SCRIPT_FAULTS as error:
                raise UserError(f"{name} failed, and nothing changed: {describe(error)}") from None
            await connection.execute("INSERT INTO saga_migrations (name) VALUES ($1)", name)
    return list(pending)


async def require_migrated(database: Database, package: str) -> None:
    """A newer schema passes, so that old and new replicas can overlap in an upgrade."""
    async with database.session() as connection, asyncio.timeout(TIMEOUT_S):
        if pending := await _pending(connection, database, package):
            command = "saga migrate" + ("" if database.service in SERVICES else f" {package}")
            raise UserError(
                f"the {database.service} database lacks {', '.join(pending)}: run `{command}`"
            )


async def _pending(connection: Connection, database: Database, package: str) -> dict[str, str]:
    if not (files(package) / "migrations").is_dir():
        raise UserError(f"{package} has no `migrations` folder")
    applied: set[str] = set()
    if await connection.fetchval("SELECT to_regclass('saga_migrations')"):
        applied = {row[0] for row in await connection.fetch("SELECT name FROM saga_migrations")}
    owners = ("saga_runtime", package)
    if others := {name.partition("/")[0] for name in applied}.difference(owners):
        raise UserError(
            f"SAGA_{database.service.upper()}_DSN names the database of {min(others)}:"
            " each service needs its own"
        )
    return {
        name: script.read_text(encoding="utf-8")
        for owner in owners
        for script in sorted((files(owner) / "migrations").iterdir(), key=lambda file: file.name)
        if script.name.endswith(".sql") and (name := f"{owner}/{script.name}") not in applied
    }
