"""Finds a service's writable server, and makes sure that a connection to it is a whole session."""

import asyncio
import secrets
import ssl
from contextlib import ExitStack
from typing import TYPE_CHECKING

import asyncpg
from asyncpg.connect_utils import SessionAttribute

from saga_runtime.errors import OutageError, SetupError, describe
from saga_runtime.postgres.dsn import Dsn, DsnError
from saga_runtime.settings import DatabaseSettings, Environment

if TYPE_CHECKING:
    type Connection = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

TIMEOUT_S = 5
_POOLER_ROUNDS = 8

# By default Postgres waits up to two hours for a client that has vanished, and keeps its locks.
_DROP_US_IF_SILENT = f"""
    SET tcp_user_timeout = '{2 * TIMEOUT_S}s'; SET tcp_keepalives_idle = {TIMEOUT_S};
    SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = {TIMEOUT_S};
"""
_BAD_SETTING = (
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    # An option that Postgres does not know, may not set for us, or cannot set to that value.
    asyncpg.SyntaxOrAccessError,
    asyncpg.CantChangeRuntimeParamError,
    asyncpg.InvalidParameterValueError,
    ssl.SSLCertVerificationError,
    FileNotFoundError,
    IsADirectoryError,
)
_NOT_THIS_HOST = (OSError, asyncpg.CannotConnectNowError, asyncpg.TargetServerAttributeNotMatched)


class Connector:
    def __init__(self, env: Environment, service: str) -> None:
        self._service = service
        try:
            self._dsn = Dsn(DatabaseSettings.read(env, service).dsn.get_secret_value())
        except DsnError as error:
            raise self._refusal(str(error)) from None
        self._urls = list(self._dsn.urls)  # in the order in which to try them
        self._is_vetted = False
        self._vetting = asyncio.Lock()

    async def connect(self, set_up_sql: str = "") -> Connection:
        async with self._vetting:
            if not self._is_vetted:
                await self._refuse_shared_sessions()
                self._is_vetted = True
        connection = await self._open()
        try:
            await connection.execute(_DROP_US_IF_SILENT + set_up_sql, timeout=TIMEOUT_S)
        except BaseException:
            connection.terminate()
            raise
        return connection

    def vet_again(self) -> None:
        """After a failure, the same DSN may lead somewhere else."""
        self._is_vetted = False

    def require_writable(self, connection: Connection) -> None:
        """A node that a fail-over has left behind still answers reads, with stale rows.

        This costs no round trip: Postgres 14 and later report the change with their next answer.
        """
        if getattr(connection.get_settings(), "default_transaction_read_only", None) == "on":
            raise self._read_only()

    async def _refuse_shared_sessions(self) -> None:
        """Settings, prepared statements and LISTEN all need a server session of their own."""
        with ExitStack() as probes:
            probes.callback((one := await self._open(names_statements=False)).terminate)
            # A pooler makes up the process id that it greets a client with.
            pid = await one.fetchval("SELECT pg_backend_pid()", timeout=TIMEOUT_S)
            if pid == one.get_server_pid():
                return
            probes.callback((other := await self._open(names_statements=False)).terminate)
            async with asyncio.timeout(TIMEOUT_S):
                if not await _keep_their_own_settings(one, other):
                    raise self._refusal(
                        "it leads to a pooler in transaction or statement mode, which loses"
                        " session settings and LISTEN: use session mode, or connect directly"
                    )

    async def _open(self, names_statements: bool = True) -> Connection:
        """asyncpg can try several hosts, but would spend all of its time on a silent first one."""
        failures: list[Exception] = []
        for url in list(self._urls):
            try:
                return await self._open_at(url, names_statements)
            except _NOT_THIS_HOST as error:
                failures.append(error)
                self._try_last(url)
            except asyncio.CancelledError:  # a busy caller's time runs out before ours
                self._try_last(url)
                raise
        if isinstance(failures[-1], asyncpg.TargetServerAttributeNotMatched):
            raise self._read_only()
        raise failures[-1]

    async def _open_at(self, url: str, names_statements: bool) -> Connection:
        name = self._dsn.application_name or f"saga-{self._service}"
        try:
            connection = await asyncpg.connect(
                url,
                timeout=self._dsn.connect_timeout_s or TIMEOUT_S,
                statement_cache_size=100 if names_statements else 0,
                target_session_attrs=SessionAttribute.read_write,
                server_settings={"application_name": name},
            )
        except Exception as error:
            if _is_bad_setting(error):
                raise self._refusal(describe(error)) from None
            if isinstance(error, ValueError):  # a parser's complaint can quote the password
                raise self._refusal(
                    "it is not a valid DSN, or its sslrootcert is missing"
                ) from None
            raise
        if not connection.is_closed():
            transport = connection._transport  # type: ignore[attr-defined]
            self._dsn.tune(transport.get_extra_info("socket"))
        return connection

    def _try_last(self, url: str) -> None:
        self._urls.remove(url)
        self._urls.append(url)

    def _read_only(self) -> OutageError:
        return OutageError(f"the {self._service} database is read-only")

    def _refusal(self, cause: str) -> SetupError:
        return SetupError(f"SAGA_{self._service.upper()}_DSN is refused: {cause}")


def _is_bad_setting(error: Exception) -> bool:
    """Whether connecting failed for a reason that waiting will not mend."""
    if isinstance(error, asyncpg.ProtocolViolationError):  # PgBouncer's one code for everything
        return "unsupported startup parameter" in str(error)
    if isinstance(error, ssl.SSLError) and error.reason == "NO_CERTIFICATE_OR_CRL_FOUND":
        return True
    return isinstance(error, _BAD_SETTING)


async def _keep_their_own_settings(one: Connection, other: Connection) -> bool:
    """Each asks twice running, or a pooler that deals out two servers in turn would pass.

    There are many rounds, as other clients' traffic could make one come out right by chance.
    """
    marks = {one: secrets.token_hex(8), other: secrets.token_hex(8)}
    for connection, mark in marks.items():
        await connection.execute(f"SET saga.mark = '{mark}'")
    for connection in [one, one, other, other] * _POOLER_ROUNDS:
        mark = await connection.fetchval("SELECT current_setting('saga.mark', true)")
        if mark != marks[connection]:
            return False
    return True
