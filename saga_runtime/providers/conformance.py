"""What the conformance tests of adapters share: making a call as the runtime might."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from functools import wraps
from typing import Any, ClassVar, Literal
from unittest import SkipTest

from saga_runtime.decision import CallContext
from saga_runtime.errors import describe
from saga_runtime.providers.adapters import Adapter, WrongAnswerError
from saga_runtime.providers.settings import choice_name
from saga_runtime.settings import Environment

# How each call is made: once, again after its answer was lost, or by several replicas at once.
Manner = Literal["once", "again", "at once"]

_REPLICAS = 3
_PAUSE_S = 0.02
_CALL_TIMEOUT_S = 120  # as in a service


def check[C: Conformance](test: Callable[[C], Coroutine[Any, Any, None]]) -> Callable[[C], None]:
    """Gives a test an event loop and adapters of its own, so that it needs no pytest plugin."""

    @wraps(test)
    def run(suite: C) -> None:
        with asyncio.Runner(loop_factory=asyncio.EventLoop) as runner:
            runner.run(suite._run(test))

    return run


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


class Conformance:
    provider: ClassVar[str]  # as in the service's setting, such as "shop.acme:AcmeGateway"
    # Settings that keep the adapter from reaching its provider, such as a closed port.
    unreachable: ClassVar[Environment | None] = None
    patience_s: ClassVar[float] = 30  # for a call to settle, and for the provider's books to agree

    _service: ClassVar[str]
    _open: Callable[[Environment], Adapter[Any]]

    async def settings(self, scope: AsyncExitStack) -> Environment:
        """What the factory is given. A server that is entered in `scope` lasts for one test."""
        return {}

    async def forget_keys(self) -> None:
        """Makes the provider forget its idempotency keys, if it does so in time and can be told."""

    async def _run(self, test: Callable[[Any], Awaitable[None]]) -> None:
        async with AsyncExitStack() as self._scope:
            given = await self.settings(self._scope)
            self._env = {**given, choice_name(self._service): self.provider}
            self._replicas = [self._start(self._env) for _ in range(_REPLICAS)]
            self._unchecked: list[str] = []
            await test(self)
        if self._unchecked:
            raise SkipTest(f"passed in part, as there is no {min(self._unchecked)} to check")

    def _start(self, env: Environment) -> Any:
        adapter = self._open(env)
        if adapter.close:
            self._scope.push_async_callback(adapter.close)
        return adapter.methods

    @staticmethod
    def _new_order_id() -> str:
        return f"conformance-{secrets.token_hex(8)}"

    async def _ask(self, method: str, subject: object, key: str, manner: Manner) -> list[Any]:
        """Every answer that the call got. The last is the one that a service would store."""
        first, second, *_ = self._replicas
        if manner == "at once":
            tries = (self._settle(each, method, subject, key, False) for each in self._replicas)
            return await asyncio.gather(*tries)
        answers = [await self._settle(first, method, subject, key, False)]
        if manner == "again":
            # A restored database does not know that the call was ever made.
            answers.append(await self._settle(second, method, subject, key, False))
            await self.forget_keys()
            answers.append(await self._settle(self._replicas[-1], method, subject, key, True))
        return answers

    async def _settle(
        self, adapter: object, method: str, subject: object, key: str, is_repeat: bool
    ) -> object:
        give_up_at = time.monotonic() + self.patience_s
        while True:
            try:
                async with asyncio.timeout(_CALL_TIMEOUT_S):
                    return await getattr(adapter, method)(subject, _request(key, is_repeat))
            except WrongAnswerError as wrong:
                raise AssertionError(str(wrong)) from None
            except Exception as error:
                require(time.monotonic() < give_up_at, f"{method} keeps raising {describe(error)}")
            is_repeat = True
            await asyncio.sleep(_PAUSE_S)

    async def _ask_in_outage(self, method: str, subject: object, key: str) -> object:
        """None if it raises, or never answers."""
        if self.unreachable is None:
            raise SkipTest("set `unreachable` to check what the adapter answers in an outage")
        adapter = self._start({**self._env, **self.unreachable})
        try:
            async with asyncio.timeout(_CALL_TIMEOUT_S):
                return await getattr(adapter, method)(subject, _request(key, False))
        except Exception:
            return None

    async def _expect[T](self, what: str, read: Callable[[], Awaitable[T | None]], due: T) -> None:
        """A provider's books may lag behind its answers."""
        give_up_at = time.monotonic() + self.patience_s
        while (found := await read()) not in (None, due):
            require(time.monotonic() < give_up_at, f"{what} should be {due}, but is {found}")
            await asyncio.sleep(_PAUSE_S)
        if found is None:
            self._unchecked.append(what)


def _request(key: str, is_repeat: bool) -> CallContext:
    return CallContext(key, is_repeat, "conformance")
