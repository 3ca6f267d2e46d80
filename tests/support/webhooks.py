"""A receiver of webhooks on loopback, which checks them with the specification's own library."""

import asyncio
import secrets
from base64 import b64encode
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from standardwebhooks import Webhook

from saga_lab.stack import free_port
from saga_lab.stack.ports import LOOPBACK
from tests.support.system import until

PASSWORD, QUERY = "hunter2hunter2", "token=t0ken%2Ft0ken"


def new_secret():
    return f"whsec_{b64encode(secrets.token_bytes(32)).decode()}"


@dataclass
class Posted:
    request: web.BaseRequest
    body: bytes
    payload: dict[str, Any]
    is_taken: bool = False

    @property
    def id(self):
        return self.request.headers["webhook-id"]


class Inbox:
    """`answer` is a status, or a coroutine function that is given the `Posted` and answers it."""

    def __init__(self, tls=None):
        self.secret, self.answer, self.posts = new_secret(), 204, []
        self._tls, self._port = tls, free_port()
        address = f"shop:{PASSWORD}@{LOOPBACK}:{self._port}/hooks?{QUERY}"
        self.env = {
            "SAGA_WEBHOOK_URL": f"{'https' if tls else 'http'}://{address}",
            "SAGA_WEBHOOK_SECRET": self.secret,
        }

    async def __aenter__(self):
        server = web.Server(self._handle, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, self._port, ssl_context=self._tls).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def about(self, saga_id):
        return [post for post in self.posts if post.payload["data"]["saga_id"] == saga_id]

    async def takes(self, saga_id, kind):
        async def taken():
            return [p for p in self.about(saga_id) if p.is_taken and p.payload["type"] == kind]

        return (await until(taken, 60))[0]

    async def _handle(self, request):
        body = await request.read()
        payload = Webhook(self.secret).verify(body, dict(request.headers))
        self.posts.append(post := Posted(request, body, payload))
        answer = self.answer
        response = await answer(post) if callable(answer) else web.Response(status=answer)
        post.is_taken = response.status < 300
        return response


async def never(_):
    await asyncio.Event().wait()


async def waiting(system, service="order"):
    return await system.sql(service, "SELECT * FROM saga_webhooks")


async def all_delivered(system, service="order"):
    async def is_empty():
        return not await waiting(system, service)

    await until(is_empty, 60)
