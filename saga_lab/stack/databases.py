"""One database and one role for each service, on any Postgres."""

import hmac
from collections.abc import Iterable
from urllib.parse import quote, urlsplit

import asyncpg

from saga_runtime.errors import UserError

LONGEST_NAME_BYTES = 63


async def provision(admin_dsn: str, services: Iterable[str], prefix: str = "") -> dict[str, str]:
    """Returns the `SAGA_<SERVICE>_DSN` settings. Safe to run twice, or twice at once.

    Each password is derived from the administrator's, so none has to be stored.
    """
    admin = urlsplit(admin_dsn)
    if not admin.password:
        raise UserError("the administrator's DSN needs a password, to derive the services' from")
    address = admin.netloc.rpartition("@")[2]
    settings = {}
    connection = await asyncpg.connect(admin_dsn)
    try:
        await connection.execute("SELECT pg_advisory_lock(hashtext('saga provision'))")
        for service in services:
            name = f"{prefix}saga_{service}"
            password = hmac.digest(admin.password.encode(), name.encode(), "sha256").hex()
            await _create(connection, name, password)
            in_url = quote(name, safe="")
            dsn = admin._replace(netloc=f"{in_url}:{password}@{address}", path=f"/{in_url}")
            settings[f"SAGA_{service.upper()}_DSN"] = dsn.geturl()
    finally:
        await connection.close()
    return settings


async def _create(admin: asyncpg.Connection[asyncpg.Record], name: str, password: str) -> None:
    if len(name.encode()) > LONGEST_NAME_BYTES:  # Postgres would cut it short, into another's
        raise UserError(f"the database name {name} is longer than {LONGEST_NAME_BYTES} bytes")
    quoted = await admin.fetchval("SELECT quote_ident($1)", name)
    if not await admin.fetchval("SELECT true FROM pg_roles WHERE rolname = $1", name):
        # An administrator who is no superuser can give a database only to a role it is in.
        await admin.execute(f"CREATE ROLE {quoted}; GRANT {quoted} TO CURRENT_USER")
    await admin.execute(f"ALTER ROLE {quoted} LOGIN PASSWORD '{password}'")
    if not await admin.fetchval("SELECT true FROM pg_database WHERE datname = $1", name):
        await admin.execute(
            f"CREATE DATABASE {quoted} OWNER {quoted} TEMPLATE template0 ENCODING 'UTF8'"
        )
    await admin.execute(f"REVOKE ALL ON DATABASE {quoted} FROM PUBLIC")
