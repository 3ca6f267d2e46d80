import asyncio
from urllib.parse import urlsplit

import asyncpg
import pytest

from saga_lab.stack import Postgres, provision


@pytest.fixture(scope="module")
async def server(tmp_path_factory):
    async with Postgres(tmp_path_factory.mktemp("private") / "é, and a space") as postgres:
        yield postgres


async def query(dsn, sql, **options):
    connection = await asyncpg.connect(dsn, **options)
    try:
        return await connection.fetchval(sql)
    finally:
        await connection.close()


async def test_a_role_reaches_its_own_database_and_no_other(server):
    first = await provision(server.admin_dsn, ["order", "payment"])
    second = await provision(server.admin_dsn, ["order"], prefix='Second "one"-')
    dsns = [*first.values(), *second.values()]
    databases = [await query(dsn, "SELECT current_database()") for dsn in dsns]
    assert len(set(databases)) == len({urlsplit(dsn).password for dsn in dsns}) == 3
    for dsn, own in zip(dsns, databases, strict=True):
        for other in set(databases) - {own}:
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                await query(dsn, "SELECT 1", database=other)


async def test_provisioning_twice_at_once_gives_the_same_settings(server):
    first, second = await asyncio.gather(
        *(provision(server.admin_dsn, ["order"], "twice_") for _ in range(2))
    )
    assert first == second
    assert await query(first["SAGA_ORDER_DSN"], "SHOW server_encoding") == "UTF8"


async def test_an_administrator_need_not_be_a_superuser(server):
    await query(server.admin_dsn, "CREATE ROLE dba LOGIN CREATEDB CREATEROLE PASSWORD 'secret'")
    dba = f"postgresql://dba:secret@127.0.0.1:{server.port}/postgres"
    settings = await provision(dba, ["order"], "managed_")
    assert await query(settings["SAGA_ORDER_DSN"], "SELECT current_user") == "managed_saga_order"


async def test_a_wrong_password_is_refused(server):
    with pytest.raises(asyncpg.InvalidPasswordError):
        await query(server.admin_dsn, "SELECT 1", password="wrong")


async def test_pause_freezes_open_connections(server):
    connection = await asyncpg.connect(server.admin_dsn)
    server.pause()
    answer = asyncio.create_task(connection.fetchval("SELECT 1"))
    answered, _ = await asyncio.wait([answer], timeout=0.3)
    server.resume()
    assert not answered
    assert await answer == 1
    await connection.close()


async def test_a_commit_survives_a_kill_with_a_busy_backend(server):
    await query(server.admin_dsn, "CREATE TABLE kept AS SELECT 7 AS n")
    busy = await asyncpg.connect(server.admin_dsn)
    counting = asyncio.create_task(
        busy.execute("DO $$ BEGIN FOR i IN 1..2000000000 LOOP END LOOP; END $$")
    )
    await asyncio.sleep(0.1)
    await server.kill()
    with pytest.raises(asyncpg.ConnectionDoesNotExistError):
        await counting
    await server.start()
    assert await query(server.admin_dsn, "SELECT n FROM kept") == 7
