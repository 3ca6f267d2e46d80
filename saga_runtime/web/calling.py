"""Calls a service's HTTP routes: finds its address and the token, and rides out an outage."""

import asyncio
import json
import math
import random
import time
from collections.abc import Mapping
from functools import cache, partial
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import aiohttp
from yarl import URL

from saga_runtime.errors import OutageError, UserError, describe
from saga_runtime.settings import Environment, service_url, setting
from saga_runtime.values import printable

Json = dict[str, Any]
Headers = Mapping[str, str]

MAX_WAIT_S = 60
# A service that has never answered is more likely not started than restarting.
FIRST_CONTACT_S = 2.0
CONNECT_TIMEOUT_S = 3.0
ANSWER_TIMEOUT_S = 30.0
# 502 and 504 are how a load balancer says 503.
TRY_AGAIN = (502, 503, 504)


class Reply(NamedTuple):
    status: int
    json: Any  # None when the body is not JSON
    headers: Headers

    @property
    def detail(self) -> str:
        detail = self.json.get("detail") if isinstance(self.json, dict) else None
        return printable(str(detail or f"HTTP {self.status}"), limit=2000)


class Problem(UserError):
    """A service refused the request (4xx)."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail


class WrongAnswerError(OutageError):
    """A service answered with a 500, or with something that is not its API."""


def escape(text: str) -> str:
    """An id as one path segment. Dots too, or a proxy would resolve `..`."""
    return quote(text, safe="").replace(".", "%2E")


def encode(body: object) -> bytes:
    return body if isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()


class ServiceClient:
    """Opens one connection for each call in flight, so the caller bounds both.

    `call` is for idempotent requests, and repeats one through an outage for up to `retry_s`.
    """

    def __init__(self, env: Environment, retry_s: float = 30.0) -> None:
        self._env = env
        self._retry_s = retry_s
        self._url = cache(partial(service_url, env))
        self._token = cache(self._find_token)
        self._reached: set[str] = set()
        self._session: aiohttp.ClientSession | None = None

    @classmethod
    def over(cls, opened: ServiceClient) -> Self:
        """A client of this class that shares another's connections, and is closed with it."""
        client = cls.__new__(cls)
        vars(client).update(vars(opened))
        return client

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            # Idle connections are dropped before a server or a proxy drops them.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            cookie_jar=aiohttp.DummyCookieJar(),
            trust_env=False,
        )
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self._session:
            await self._session.close()

    async def request(
        self,
        service: str,
        method: str,
        path: str,
        body: object = None,
        headers: Headers | None = None,
        admin: bool = False,
        timeout_s: float = MAX_WAIT_S + ANSWER_TIMEOUT_S,
    ) -> Reply:
        """One attempt, whatever its status. `path` goes as given: see `escape`."""
        if not self._session or self._session.closed:
            raise UserError("the client is not open: use it inside `async with Client() as client`")
        sent = {"Authorization": f"Bearer {self._token(admin)[1]}"}
        if body is not None:
            sent["Content-Type"] = "application/json"
        try:
            async with self._session.request(
                method,
                URL(self._url(service) + path, encoded=True),
                data=None if body is None else encode(body),
                headers={**sent, **(headers or {})},
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout_s, sock_connect=CONNECT_TIMEOUT_S),
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            hint = "" if service in self._reached else " (is `saga up` running?)"
            raise OutageError(
                f"{self._name(service)} does not answer{hint}: {describe(error)}"
            ) from error
        self._reached.add(service)
        try:
            return Reply(response.status, json.loads(content), response.headers)
        except ValueError:
            return Reply(response.status, None, response.headers)

    async def call(
        self,
        service: str,
        method: str,
        path: str,
        body: object = None,
        admin: bool = False,
        wait_s: float = 0,
    ) -> Any:
        wait_s = math.ceil(min(wait_s, MAX_WAIT_S))
        headers = {"Prefer": f"wait={wait_s}"} if wait_s else None
        failing_since, pause_s = math.inf, 0.05
        while True:
            try:
                reply = await self.request(
                    service, method, path, body, headers, admin, wait_s + ANSWER_TIMEOUT_S
                )
            except OutageError as error:
                outage, asked_s = error, 0
            else:
                if reply.status not in TRY_AGAIN:
                    return self._result(service, reply, admin)
                outage = OutageError(f"{self._name(service)} is unavailable: {reply.detail}")
                asked = reply.headers.get("Retry-After", "")
                asked_s = int(asked) if asked.isdecimal() else 0
            now = time.monotonic()
            failing_since = min(failing_since, now)
            left_s = failing_since + self._patience_s(service) - now
            if left_s <= 0:
                raise outage
            await asyncio.sleep(min(left_s, asked_s + random.uniform(0, pause_s)))
            pause_s = min(2 * pause_s, 1.0)

    def _result(self, service: str, reply: Reply, admin: bool) -> Any:
        if reply.status < 300 and isinstance(reply.json, dict | list):
            return reply.json
        if reply.status in (401, 403):
            refusal = f"{self._name(service)} refused {self._token(admin)[0]}"
            raise Problem(reply.status, f"{refusal}: {reply.detail}")
        if 400 <= reply.status < 500:
            raise Problem(reply.status, reply.detail)
        raise WrongAnswerError(f"{self._name(service)} gave an unexpected answer: {reply.detail}")

    def _patience_s(self, service: str) -> float:
        return self._retry_s if service in self._reached else min(self._retry_s, FIRST_CONTACT_S)

    def _find_token(self, admin: bool) -> tuple[str, str]:
        """The setting's name, and its value."""
        names = ("SAGA_ADMIN_TOKEN",) if admin else ("SAGA_API_TOKEN", "SAGA_ADMIN_TOKEN")
        for name in names:
            if token := setting(self._env, name):
                if not token.isprintable():
                    raise UserError(f"{name} holds a line break or another control character")
                return name, token
        raise UserError(f"{names[0]} is not set: export it, or run `saga up` here")

    def _name(self, service: str) -> str:
        return f"the {service} service at {self._url(service)}"
