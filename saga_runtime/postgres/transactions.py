"""The transaction that `Transaction` handlers share with the write of their batch."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import asyncpg

from saga_runtime.errors import OutageError
from saga_runtime.postgres.database import (
    FAILURES,
    KEYED_ACCESS,
    TIMEOUT_S,
    Connection,
    Database,
)

# Users' SQL gets the server's own planner settings. Should a handler end the transaction, what it
# runs next is read-only. A replica that freezes loses its session, and so its locks.
_SET_UP = f"""
    SET default_transaction_read_only = on; SET statement_timeout = '{TIMEOUT_S}s';
    SET idle_in_transaction_session_timeout = '{2 * TIMEOUT_S}s'
"""
# Postgres runs a WITH HOLD cursor to its end at COMMIT. This one then fails, so nothing can be
# committed until we have closed it.
_BEGIN = """
    SET TRANSACTION READ WRITE; SET LOCAL lock_timeout = '{lock_wait_s}s';
    DECLARE saga_commit_guard CURSOR WITH HOLD FOR
        SELECT ('a handler must not commit' || left(random()::text, 0))::int;
    SAVEPOINT saga_0
"""
_BEFORE_THE_WRITE = f"""
    RELEASE saga_0; CLOSE saga_commit_guard; SET LOCAL search_path TO DEFAULT;
    SET LOCAL default_transaction_read_only TO DEFAULT; {KEYED_ACCESS.replace("SET ", "SET LOCAL ")}
"""


class SharedTransaction:
    """It has a connection of its own, so what users' SQL sets or caches never reaches the pool.

    While it is open, the savepoint `saga_0` follows the last writes that are to be kept.
    """

    def __init__(self, database: Database) -> None:
        self.errors: list[BaseException] = []  # of statements, even those that a handler caught
        self._database = database
        self._connection: Connection | None = None
        self._open: asyncpg.transaction.Transaction | None = None

    @property
    def is_open(self) -> bool:
        return self._open is not None

    @property
    def connection(self) -> Connection:
        assert self._connection
        return self._connection

    async def begin(self, lock_wait_s: float) -> None:
        async with self._own_statements():
            if not self._connection or self._connection.is_closed():
                self._connection = await self._database.connect(_SET_UP)
                self._connection.add_query_logger(self._note_error)
            # Through asyncpg, so that it makes a savepoint of a handler's `db.transaction()`.
            self._open = self._connection.transaction(isolation="read_committed")
            await self._open.start()
            await self._connection.execute(_BEGIN.format(lock_wait_s=lock_wait_s))

    async def commit_with(self, sql: str, *args: object) -> list[asyncpg.Record]:
        """Runs the batch's write, and commits it together with the handlers' writes."""
        assert self._open
        async with self._own_statements():
            await self.connection.execute(_BEFORE_THE_WRITE)
            self._database.require_writable(self.connection)
            rows = await self.connection.fetch(sql, *args)
            ending, self._open = self._open, None
            await ending.commit()
        return rows

    async def roll_back(self) -> None:
        if ending := self._open:
            self._open = None
            with suppress(OutageError):  # then the connection is dropped, which does as well
                async with self._own_statements():
                    await ending.rollback()

    def close(self) -> None:
        if self._connection:
            self._connection.terminate()
        self._connection = self._open = None

    def _note_error(self, query: asyncpg.connection.LoggedQuery) -> None:
        if query.exception:
            self.errors.append(query.exception)

    @asynccontextmanager
    async def _own_statements(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(TIMEOUT_S + 1):
                yield
        except (*FAILURES, RuntimeError, OutageError) as error:
            self.close()
            raise self._database.sort(error) from None
