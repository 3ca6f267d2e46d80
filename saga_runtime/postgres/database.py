"""Connections to one service's database, with every wait bounded and errors sorted by cause."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import asyncpg

from saga_runtime.errors import BlockedError, OutageError, ServerChangedError, SetupError, describe
from saga_runtime.postgres.connecting import TIMEOUT_S as TIMEOUT_S
from saga_runtime.postgres.connecting import Connection as Connection
from saga_runtime.postgres.connecting import Connector
from saga_runtime.settings import Environment

_MAX_CONNECTIONS = 6
# A statement that waits for one lock keeps its others, and its connection. So it soon gives way.
LOCK_WAIT_S = 0.25

# Services only ever look rows up by key. A plan chosen while a table was small would keep its
# scan as the table grew, so the planner is left no such choice.
KEYED_ACCESS = f"""
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
    SET plan_cache_mode = force_generic_plan; SET statement_timeout = '{TIMEOUT_S}s';
    SET lock_timeout = '{LOCK_WAIT_S}s'; SET default_transaction_isolation = 'read committed'
"""
# One of these changes with a restart, a fail-over, or a restore into this database or another.
_IDENTITY = """
    SELECT pg_postmaster_start_time(), oid, to_regclass('saga_deployment')::oid
    FROM pg_database WHERE datname = current_database()
"""
# The statement or its data is at fault.
_REJECTIONS = (
    asyncpg.DataError,
    asyncpg.IntegrityConstraintViolationError,
    asyncpg.TransactionRollbackError,
    asyncpg.ProgramLimitExceededError,
)
# The server's own troubles, by SQLSTATE: connection, read-only, resources, shutdown, I/O, a bug.
_SERVER_TROUBLES = ("08", "25", "53", "57", "58", "XX")
FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)


class Database:
    """A small pool. A connection is reused only if the server answered its last statement."""

    def __init__(self, env: Environment, service: str) -> None:
        self.service = service
        self.lock_wait = f"it waits for a lock in the {service} database"
        self._connector = Connector(env, service)
        self.epoch = (
            0  # it rises when a connection leads somewhere new, which may have lost commits
        )
        self._identity: object = None
        self._idle: list[Connection] = []
        self._slots = asyncio.Semaphore(_MAX_CONNECTIONS)

    async def fetch(
        self, sql: str, *args: object, epoch: int | None = None
    ) -> list[asyncpg.Record]:
        """Runs one statement, as its own transaction. It is tried again while it meets a lock.

        With `epoch`, it runs only if that is still the database's.
        """
        give_up_at = time.monotonic() + TIMEOUT_S
        while True:
            try:
                return await self.fetch_once(sql, *args, epoch=epoch)
            except BlockedError:
                if time.monotonic() >= give_up_at:
                    raise
            await asyncio.sleep(LOCK_WAIT_S)

    async def fetch_once(
        self, sql: str, *args: object, epoch: int | None = None
    ) -> list[asyncpg.Record]:
        connection, is_reusable, its_epoch = None, False, None
        try:
            async with asyncio.timeout(TIMEOUT_S + 1), self._slots:
                connection = self._take_idle() or await self.connect(KEYED_ACCESS)
                its_epoch = self.epoch
                self.require_epoch(epoch)
                rows = await connection.fetch(sql, *args)
            self._connector.require_writable(connection)
            is_reusable = True
            return rows
        except (*FAILURES, RuntimeError, OutageError) as error:  # uvloop's, for a closed socket
            meaning = self.sort(error)
            is_reusable = isinstance(meaning, BlockedError) or not isinstance(meaning, OutageError)
            raise meaning from None
        finally:
            if connection and is_reusable and its_epoch == self.epoch:
                self._idle.append(connection)
            elif connection:
                connection.terminate()

    def sort(self, error: Exception) -> Exception:
        """What a statement's error means: it was blocked, it is at fault, or there is an outage."""
        if isinstance(error, asyncpg.LockNotAvailableError):
            return BlockedError(self.lock_wait)
        if isinstance(error, asyncpg.QueryCanceledError):
            return BlockedError(f"its statement in the {self.service} database timed out")
        if _is_rejection(error) or isinstance(error, ServerChangedError):
            return error
        self.close()  # the others most likely lead to the same dead or read-only server
        return error if isinstance(error, OutageError) else self._outage(error)

    async def connect(self, set_up_sql: str) -> Connection:
        """A connection outside the pool, which the caller keeps and closes."""
        connection = await self._connector.connect(set_up_sql)
        try:
            [identity] = await connection.fetch(_IDENTITY, timeout=TIMEOUT_S)
        except BaseException:
            connection.terminate()
            raise
        if self._identity and self._identity != identity:
            self.begin_epoch()
        self._identity = identity
        return connection

    def begin_epoch(self) -> None:
        self.epoch += 1
        self.close()

    def require_epoch(self, epoch: int | None) -> None:
        if epoch is not None and epoch != self.epoch:
            raise ServerChangedError(
                f"the {self.service} database has yet to be checked for lost commits"
            )

    def require_writable(self, connection: Connection) -> None:
        self._connector.require_writable(connection)

    async def fetch_value(self, sql: str, *args: object) -> Any:
        rows = await self.fetch(sql, *args)
        return rows[0][0] if rows else None

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Connection]:
        """A connection of its own, for long work: migrating, auditing, listening."""
        with self.blamed():
            connection = await self._connector.connect()
            try:
                yield connection
            finally:
                connection.terminate()

    async def check(self, session: Connection) -> None:
        """Raises unless a session that only waits still leads to the writable server."""
        await session.execute("SELECT", timeout=TIMEOUT_S)
        self._connector.require_writable(session)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Reports failures inside as this database's, where several sessions are open at once."""
        try:
            yield
        except FAILURES as error:
            raise self._outage(error) from error

    def close(self) -> None:
        self._connector.vet_again()
        while self._idle:
            self._idle.pop().terminate()

    def _take_idle(self) -> Connection | None:
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():  # as it is after a restart
                return connection
        return None

    def _outage(self, error: Exception) -> OutageError:
        if isinstance(error, asyncpg.UndefinedTableError | asyncpg.UndefinedColumnError):
            return SetupError(
                f"the {self.service} database does not match the code ({error.args[0]}):"
                " check its migrations, and run `saga migrate` for it"
            )
        return OutageError(f"the {self.service} database is unavailable ({describe(error)})")


def _is_rejection(error: Exception) -> bool:
    """A trigger can raise any code, so an error from inside a function counts as well."""
    if isinstance(error, _REJECTIONS):
        return True
    is_from_function = "function" in (getattr(error, "context", None) or "")
    return is_from_function and not getattr(error, "sqlstate", "").startswith(_SERVER_TROUBLES)
