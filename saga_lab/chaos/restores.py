"""The fault that takes one service's database back by some seconds, and then recovers it."""

import asyncio
from collections.abc import Sequence
from contextlib import closing, suppress

from saga_lab.stack import LocalStack, Process
from saga_lab.stack.backups import Backup
from saga_runtime.errors import OutageError
from saga_runtime.postgres.database import Database

_RECOVERIES = 10  # as another fault may take Kafka away from one


class Restore:
    def __init__(self, stack: LocalStack, service: str, providers: Sequence[object]) -> None:
        self._stack, self._service = stack, service
        self._replicas = stack.fleet.running(service)
        # No storm may make a provider forget its keys meanwhile, which a real one takes a day to.
        self.involved = [stack.postgres, *providers, *self._replicas]

    async def inflict(self, lost_s: float) -> None:
        stack, service = self._stack, self._service
        dsn = stack.env[f"SAGA_{service.upper()}_DSN"]
        await (backup := Backup(stack.postgres.admin_dsn, dsn, stack.directory)).take()
        await asyncio.sleep(lost_s)
        await asyncio.gather(*map(Process.kill, self._replicas))
        # No recovery can know of what clients were told and the topic was not.
        with closing(Database(stack.env, service)) as database:
            while await _may_have_unsent(database):
                await asyncio.sleep(0.25)
        await backup.restore()
        await self._recover()
        await asyncio.gather(*map(Process.start, self._replicas))

    async def _recover(self) -> None:
        recovery = self._stack.fleet.command("recover", self._service)
        for _ in range(_RECOVERIES):
            await recovery.start()
            if await recovery.wait() == 0:
                return
            await asyncio.sleep(3)
        raise recovery.failure()


async def _may_have_unsent(database: Database) -> bool:
    with suppress(OutageError):
        return bool(await database.fetch("SELECT FROM outbox LIMIT 1"))
    return True


def restores(stack: LocalStack, providers: Sequence[object]) -> list[Restore]:
    """Of each service but those that take signals, which are not published when they are posted."""
    steps = (step for plan in stack.app.plans for step in plan.steps)
    spared = {step.service for step in steps if step.signal}
    return [Restore(stack, name, providers) for name in stack.app.services if name not in spared]
