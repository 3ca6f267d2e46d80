"""Dumps, restores, and what must be the same afterwards."""

import asyncio

from saga_lab.stack.backups import Backup

_NOT_STATE = (
    "'{version,size_bytes,created_at,updated_at,causation_id,traceparent,call_tries}'::text[]"
)


async def backed_up(infra, system, folder, services):
    dsns = {name: system.env[f"SAGA_{name.upper()}_DSN"] for name in services}
    backups = {name: Backup(infra.admin_dsn, dsn, folder) for name, dsn in dsns.items()}
    await asyncio.gather(*(backup.take() for backup in backups.values()))
    return backups


async def contents(system, **own_tables):
    """Every saga's row in every service, and the tables that are named, by service."""
    found = set()
    for service in system.app.services:
        tables = [member.table for member in system.app.members(service)]
        for table in (*tables, *own_tables.get(service, "").split()):
            rows = await system.sql(service, f"SELECT to_jsonb(t) - {_NOT_STATE} FROM {table} t")
            found |= {(service, table, row[0]) for row in rows}
    return found


async def at_rest(system):
    await system.settled(120)
    await system.caught_up()
    await system.settled()


async def recovered(system, *arguments):
    done = await system.saga("recover", *arguments)
    assert done.code == 0, done.out + done.err
    return done.out
