"""Runs `Transaction` handlers inside their batch, each under a savepoint."""

import asyncio
import time

import asyncpg

from saga_runtime.decision import Call, State
from saga_runtime.engine.batch import Batch
from saga_runtime.engine.inputs import Input
from saga_runtime.errors import BlockedError, describe
from saga_runtime.postgres.database import LOCK_WAIT_S, TIMEOUT_S
from saga_runtime.postgres.store import Store
from saga_runtime.postgres.transactions import SharedTransaction
from saga_runtime.protocol.rows import Performed

# Past 64 savepoints that wrote, Postgres makes every other session's reads slower.
MAX_ITEMS = 60
# Handlers' locks are held until the commit. This is well below what another replica will wait.
_COMMIT_AFTER_S = 0.1
# After one wait for a lock has failed, the next are kept short, as they are likely for the same.
_SHORT_LOCK_WAIT_S, _SHORT_WAITS_FOR_S = 0.002, 1
_LOCK_WAITS = (asyncpg.LockNotAvailableError, asyncpg.TransactionRollbackError)
_NO_SAVEPOINT = (asyncpg.NoActiveSQLTransactionError, asyncpg.InvalidSavepointSpecificationError)
# By SQLSTATE: connection, resources, a time-out or a shutdown, I/O.
_NOT_THE_HANDLERS_FAULT = ("08", "53", "57", "58")


class TransactionLostError(Exception):
    """The other handlers' writes went with it, so the batch must run again without this item."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class SqlHandlers[S: State]:
    def __init__(self, store: Store[S], time_limit_s: float) -> None:
        self.transaction = SharedTransaction(store.database)
        self._store = store
        self._time_limit_s = time_limit_s
        self._commit_at = 0.0
        self._short_waits_until = 0.0
        self._lock_wait_s = LOCK_WAIT_S

    @property
    def should_commit(self) -> bool:
        return self.transaction.is_open and time.monotonic() > self._commit_at

    async def settle(self, batch: Batch[S], item: Input) -> Exception | None:
        """Runs the handlers that `item` leads to, and applies their answers.

        If one fails, it rolls back the writes of them all, and returns why.
        """
        if not batch.sql_call(item):
            return None
        if not self.transaction.is_open:
            is_hurried = time.monotonic() < self._short_waits_until
            self._lock_wait_s = _SHORT_LOCK_WAIT_S if is_hurried else LOCK_WAIT_S
            await self.transaction.begin(self._lock_wait_s)
            self._commit_at = time.monotonic() + _COMMIT_AFTER_S
        self.transaction.errors.clear()
        try:
            async with asyncio.timeout(self._time_limit_s) as limit:
                await self._run(batch, item)
            # This one is not cut short: if it had taken effect, the writes could not be undone.
            await self._execute("RELEASE saga_0; SAVEPOINT saga_0")
        except Exception as error:
            failure = self._blocked_by(error) or self._fault(error)
            if limit.expired():
                failure = BlockedError(f"its handler ran for over {self._time_limit_s:g} s")
            await self._roll_back_to_savepoint(failure)
            return failure
        return None

    async def _run(self, batch: Batch[S], item: Input) -> None:
        perform, db, number = self._store.rules.perform, self.transaction.connection, 0
        assert perform
        while call := batch.sql_call(item):
            if number:
                await db.execute(f"SAVEPOINT saga_{number}")
            answer = await perform(call, batch.rows[item.order_id].state, db)
            await asyncio.sleep(0)  # asyncpg reports a statement's error on the loop's next turn
            if blocked := self._blocked_by():  # it caught that, and may have taken it for a no
                raise blocked
            if not _is_success(call, answer):
                await db.execute(f"ROLLBACK TO saga_{number}")
            batch.answer(item, answer)
            number += 1

    async def _roll_back_to_savepoint(self, failure: Exception) -> None:
        try:
            await self._execute("ROLLBACK TO saga_0")
        except Exception as error:
            self.transaction.close()
            if isinstance(error, _NO_SAVEPOINT):
                failure = RuntimeError("a handler must not commit or roll back its transaction")
            else:
                failure = BlockedError(f"its handler lost its connection ({describe(error)})")
            raise TransactionLostError(failure) from None

    async def _execute(self, sql: str) -> None:
        async with asyncio.timeout(TIMEOUT_S + 1):
            await self.transaction.connection.execute(sql)

    def _blocked_by(self, *raised: Exception) -> BlockedError | None:
        for error in (*raised, *self.transaction.errors):
            if isinstance(error, BlockedError):
                return error
            if isinstance(error, _LOCK_WAITS):
                if self._lock_wait_s == LOCK_WAIT_S:
                    self._short_waits_until = time.monotonic() + _SHORT_WAITS_FOR_S
                return BlockedError(self._store.database.lock_wait)
            if str(getattr(error, "sqlstate", "")).startswith(_NOT_THE_HANDLERS_FAULT):
                return BlockedError(f"its handler's statement was cut short ({describe(error)})")
        return None

    def _fault(self, error: Exception) -> Exception:
        caught = self.transaction.errors
        if not (isinstance(error, asyncpg.InFailedSQLTransactionError) and caught):
            return error
        return RuntimeError(
            f"its handler went on after an SQL error ({describe(caught[0])}): return a refusal,"
            " or put that statement inside `async with db.transaction()`"
        )


def _is_success(call: Call, answer: object) -> bool:
    """A handler's call is named after the fact that it gives."""
    return isinstance(answer, Performed) and type(answer.fact).__name__ == type(call).__name__
