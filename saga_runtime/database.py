"""Connections to one service's database, with every wait bounded and errors sorted by cause."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg
from asyncpg.connect_utils import SessionAttribute

from saga_runtime.errors import OutageError, SetupError, describe
from saga_runtime.settings import DatabaseSettings, Environment

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

TIMEOUT_S = 5
_MAX_CONNECTIONS = 6

# Services only ever look rows up by key. A plan chosen while a table was small would keep its
# scan as the table grew, so the planner is left no such choice.
_KEYED_ACCESS = f"""
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
    SET plan_cache_mode = force_generic_plan; SET statement_timeout = '{TIMEOUT_S}s';
    SET default_transaction_isolation = 'read committed'
"""
# The statement or its data is at fault. Any other error is the database's, and will pass.
_REJECTIONS = (
    asyncpg.DataError,
    asyncpg.IntegrityConstraintViolationError,
    asyncpg.TransactionRollbackError,
    asyncpg.ProgramLimitExceededError,
)
_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
_BAD_SETTING = (
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.InsufficientPrivilegeError,
    ssl.SSLCertVerificationError,
    FileNotFoundError,
)


class Database:
    """A small pool. A connection is reused only if its last statement ended cleanly."""

    def __init__(self, env: Environment, service: str) -> None:
        self.service = service
        self._dsn = DatabaseSettings.read(env, service).dsn
        self._idle: list[Connection] = []
        self._slots = asyncio.Semaphore(_MAX_CONNECTIONS)

    async def fetch(self, sql: str, *args: object) -> list[asyncpg.Record]:
        """Runs one statement, as its own transaction."""
        connection = None
        try:
            async with asyncio.timeout(TIMEOUT_S + 1), self._slots:
                if self._idle:
                    connection = self._idle.pop()
                else:
                    connection = await self._connect()
                    await connection.execute(_KEYED_ACCESS)
                rows = await connection.fetch(sql, *args)
        except _REJECTIONS:
            raise
        except _FAILURES as error:
            self.close()  # the others most likely lead to the same dead or read-only server
            raise self._outage(error) from error
        else:
            self._idle.append(connection)
            connection = None
            return rows
        finally:
            if connection:
                connection.terminate()

    async def fetch_value(self, sql: str, *args: object) -> Any:
        rows = await self.fetch(sql, *args)
        return rows[0][0] if rows else None

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Connection]:
        """A connection of its own, for long work: migrating, auditing, listening."""
        with self.blamed():
            connection = await self._connect()
            try:
                yield connection
            finally:
                connection.terminate()

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Reports failures inside as this database's, where several sessions are open at once."""
        try:
            yield
        except _FAILURES as error:
            raise self._outage(error) from error

    def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    async def _connect(self) -> Connection:
        try:
            return await asyncpg.connect(
                self._dsn.get_secret_value(),
                timeout=TIMEOUT_S,
                target_session_attrs=SessionAttribute.read_write,
                server_settings={"application_name": f"saga-{self.service}"},
            )
        except asyncpg.TargetServerAttributeNotMatched as error:
            raise OutageError(f"the {self.service} database is read-only") from error
        except _BAD_SETTING as error:
            raise self._refusal(describe(error)) from None
        except ValueError:  # a parser's complaint can quote the password
            raise self._refusal("it is not a valid DSN, or its sslrootcert is missing") from None

    def _refusal(self, cause: str) -> SetupError:
        return SetupError(f"SAGA_{self.service.upper()}_DSN is refused: {cause}")

    def _outage(self, error: Exception) -> OutageError:
        return OutageError(f"the {self.service} database is unavailable ({describe(error)})")
