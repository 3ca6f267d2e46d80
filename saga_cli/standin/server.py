"""Serves both providers on one loopback port, with their idempotency keys and their faults."""

import asyncio
import json
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable
from typing import NamedTuple, Self
from urllib.parse import parse_qsl

from aiohttp import web
from pydantic_core import to_json

from saga_cli.standin.easypost import EasyPost
from saga_cli.standin.exchange import Api, ApiError, Operation
from saga_cli.standin.faults import Cue, Fault, Faults
from saga_cli.standin.ledger import Account, Ledger
from saga_cli.standin.stripe import Stripe
from saga_lab.stack.ports import LOOPBACK, free_port

_SHOP = {
    "SAGA_EASYPOST_SERVICES": "USPS/Priority,USPS/PriorityMailInternational",
    "SAGA_EASYPOST_FROM_NAME": "Example Shop",
    "SAGA_EASYPOST_FROM_LINE1": "2 Example Street",
    "SAGA_EASYPOST_FROM_CITY": "Exampleton",
    "SAGA_EASYPOST_FROM_POSTAL_CODE": "00000",
    "SAGA_EASYPOST_FROM_COUNTRY": "US",
    "SAGA_EASYPOST_FROM_PHONE": "2025550100",
    "SAGA_EASYPOST_PARCEL_LENGTH_CM": "30",
    "SAGA_EASYPOST_PARCEL_WIDTH_CM": "20",
    "SAGA_EASYPOST_PARCEL_HEIGHT_CM": "10",
    "SAGA_EASYPOST_PARCEL_ITEM_G": "100",
    "SAGA_EASYPOST_CUSTOMS_SIGNER": "Example Shop",
    "SAGA_EASYPOST_CUSTOMS_DESCRIPTION": "Cotton T-shirts",
    "SAGA_EASYPOST_CUSTOMS_TARIFF_NUMBER": "610910",
    "SAGA_EASYPOST_CUSTOMS_ORIGIN_COUNTRY": "US",
    "SAGA_EASYPOST_CUSTOMS_LIMITS": "USD=2500,EUR=2000,GBP=1800,JPY=350000",
}
_FAILS_BEFORE_ACTING = frozenset({Fault.ERROR_BEFORE, Fault.ROLLED_FORWARD})
_UNANSWERED = frozenset(Fault) - {*_FAILS_BEFORE_ACTING, Fault.ERROR_AFTER, Fault.RATE_LIMITED}


class _Answer(NamedTuple):
    status: int
    body: bytes
    is_replay: bool = False


class StandIn:
    """Runs in the caller's event loop, and so outlives the services' processes.

    `timeout_s` is how long the services wait for an answer, and so how long a time-out stalls.
    """

    def __init__(self, fault_rate: float = 0, seed: int = 0, timeout_s: float = 5) -> None:
        self.ledger = Ledger(Account)
        self.faults = Faults(fault_rate, seed, stall_s=timeout_s * 1.2)
        self.requests = Counter[str]()  # by operation
        self.stripe, self.easypost = Stripe(self.ledger), EasyPost(self.ledger)
        self.keys = defaultdict[str, set[str | None]](set)  # that each operation was sent with
        self._timeout_s = timeout_s
        self._port = free_port()
        self._api_key = f"sk_test_{secrets.token_hex(12)}"
        self._answers: dict[str, tuple[int, _Answer]] = {}
        self._kept_until: dict[str, float] = {}  # the keys of refunds that may yet be carried out
        self._busy: set[str] = set()
        self._tasks: set[asyncio.Task[object]] = set()  # any of them may be stalled

    async def __aenter__(self) -> Self:
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None))
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, self._port, backlog=1024).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await self._runner.cleanup()

    @property
    def env(self) -> dict[str, str]:
        """Every setting that points the services here, with the rate limits lifted."""
        env = {"SAGA_PAYMENT_PROVIDER": "stripe", "SAGA_SHIPPING_PROVIDER": "easypost", **_SHOP}
        for provider in ("STRIPE", "EASYPOST"):
            env[f"SAGA_{provider}_API_BASE"] = f"http://{LOOPBACK}:{self._port}"
            env[f"SAGA_{provider}_API_KEY"] = self._api_key
            env[f"SAGA_{provider}_REQUESTS_PER_S"] = "1000000"
            env[f"SAGA_{provider}_TIMEOUT_S"] = str(self._timeout_s)
        return env

    def expire_keys(self) -> None:
        """As Stripe may after a day, by when no request that met a random fault is under way."""
        now = time.monotonic()
        self._kept_until = {key: until for key, until in self._kept_until.items() if until > now}
        self._answers = {k: first for k, first in self._answers.items() if k in self._kept_until}

    def _cancel_on_exit(self, task: asyncio.Task[object]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        task = asyncio.current_task()
        assert task
        self._cancel_on_exit(task)
        try:
            answer = await self._answer(request, await request.read())
        except ApiError as error:
            answer = _failure(error)
        except ConnectionError:  # the client was killed while it was sending
            answer = None
        if answer is None:
            if request.transport:
                request.transport.abort()
            return web.Response()
        return web.Response(
            status=answer.status,
            body=answer.body,
            content_type="application/json",
            headers={"Idempotent-Replayed": "true"} if answer.is_replay else None,
        )

    async def _answer(self, request: web.BaseRequest, body: bytes) -> _Answer | None:
        version, _, path = request.path[1:].partition("/")
        api: Api = self.stripe if version == "v1" else self.easypost
        if request.headers.get("Authorization") != f"Bearer {self._api_key}":
            raise api.error(401)
        if api is self.stripe:
            params = dict(parse_qsl(body.decode()) if body else request.query)
        else:
            params = json.loads(body or "{}")
        key = request.headers.get("Idempotency-Key")
        operation = api.route(request.method, path.split("/"), params, key)
        self.requests[operation.name] += 1
        self.keys[operation.name].add(key)
        fingerprint = hash((path, body))
        if not (cue := self.faults.draw(operation.name, operation.order_id)):
            return await self._run(api, operation, fingerprint, None)
        if key and cue.stall_s and operation.name == "refund":
            self._kept_until[key] = time.monotonic() + 2 * cue.stall_s
        try:
            return await self._run_with_fault(api, operation, fingerprint, cue)
        finally:
            cue.reached.set()
            cue.finished.set()

    async def _run_with_fault(
        self, api: Api, operation: Operation, fingerprint: int, cue: Cue
    ) -> _Answer | None:
        if cue.fault is Fault.RATE_LIMITED:
            raise api.error(429)
        if cue.fault in (Fault.TIMEOUT_BEFORE, Fault.DELAYED):
            await cue.stall()
        if cue.fault in (Fault.TIMEOUT_BEFORE, Fault.DROP_BEFORE):
            return None
        answer = await self._run(api, operation, fingerprint, cue)
        if cue.fault is Fault.TIMEOUT_AFTER:
            await cue.stall()
        return None if cue.fault in _UNANSWERED else answer

    async def _run(
        self, api: Api, operation: Operation, fingerprint: int, cue: Cue | None
    ) -> _Answer:
        key, fault = operation.key, cue.fault if cue else None
        if key in self._busy:
            return _failure(api.error(409))
        if key and (first := self._answers.get(key)):
            if first[0] != fingerprint:
                return _failure(ApiError(400, type="idempotency_error"))
            return first[1]._replace(is_replay=True)
        if cue and fault is Fault.SLOW:
            await self._keep_busy(key, cue.stall())
        if cue and fault is Fault.ROLLED_FORWARD and api is self.stripe:
            self._cancel_on_exit(asyncio.create_task(_roll_forward(operation, cue)))
        answer = None if fault in _FAILS_BEFORE_ACTING else _act(operation)
        if not answer or fault is Fault.ERROR_AFTER:
            answer = _failure(api.error(500))
        if key and api.replays:
            self._answers[key] = fingerprint, answer
            if cue and cue.stall_s and fault is Fault.ERROR_BEFORE and operation.name == "refund":
                # A partial refund waits for Stripe to forget this 500. A random fault shortens
                # that day, as it does a stall, so that a run can end.
                asyncio.get_running_loop().call_later(
                    cue.stall_s, lambda: self._answers.pop(key, None)
                )
        if slow_s := self.faults.answer_after_s.get(operation.name):
            await self._keep_busy(key, asyncio.sleep(slow_s))
        return answer

    async def _keep_busy(self, key: str | None, waiting: Awaitable[None]) -> None:
        self._busy.update([key] if key else [])
        await waiting
        self._busy.discard(key or "")


async def _roll_forward(operation: Operation, cue: Cue) -> None:
    await cue.stall()
    _act(operation)


def _act(operation: Operation) -> _Answer:
    try:
        return _Answer(200, to_json(operation.act()))
    except ApiError as error:
        return _failure(error)


def _failure(error: ApiError) -> _Answer:
    return _Answer(error.status, to_json({"error": error.fields}))
