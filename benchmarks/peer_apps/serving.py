"""Bare ASGI, so that no web framework is counted against a peer."""

import gc
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

Asgi = Callable[[Any, Any, Any], Awaitable[None]]

READY = "the peer is ready"


def after_start(start: Callable[[], Awaitable[None]], serve: Asgi) -> Asgi:
    async def app(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "lifespan":
            return await serve(scope, receive, send)
        await receive()
        try:
            await start()
        except Exception:  # a server would go on as if the app had no start-up
            traceback.print_exc()
            await send({"type": "lifespan.startup.failed", "message": ""})
            return None
        gc.freeze()  # as the product does
        gc.set_threshold(50_000, 20, 20)
        await send({"type": "lifespan.startup.complete"})
        print(READY, flush=True)
        await receive()
        await send({"type": "lifespan.shutdown.complete"})
        return None

    return app


def answering(answer: Callable[[bytes], Awaitable[bytes]]) -> Asgi:
    async def app(_: Any, receive: Any, send: Any) -> None:
        message = await receive()
        body = message["body"]
        while message.get("more_body"):
            message = await receive()
            body += message["body"]
        reply = await answer(body)
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": reply})

    return app
