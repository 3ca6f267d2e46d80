"""One signed POST to the receiver, and what its answer means."""

import asyncio
import hmac
import os
import time
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import aiohttp
from pydantic_core import to_json
from yarl import URL

from saga_runtime.webhooks.settings import WebhookSettings
from saga_runtime.webhooks.table import Webhook

TIMEOUT_S = 15
_MAX_BODY_BYTES, _BODY_WAIT_S = 64 * 1024, 0.5
_MAX_RETRY_AFTER_S = 60 * 60


class Failure(NamedTuple):
    """In our own words, as those of aiohttp quote the URL, and the receiver's may be anything."""

    cause: str
    retry_after_s: float = 0


class Receiver:
    def __init__(self, settings: WebhookSettings) -> None:
        # As it is, or yarl would undo escapes that a token in the query depends on.
        self._url = URL(str(settings.webhook_url.get_secret_value()), encoded=True)
        self._keys = settings.keys
        self._http = aiohttp.ClientSession(
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            timeout=aiohttp.ClientTimeout(total=TIMEOUT_S, ceil_threshold=TIMEOUT_S + 1),
        )

    async def aclose(self) -> None:
        await self._http.close()

    async def post(self, webhook: Webhook) -> Failure | None:
        body = body_of(webhook)
        headers = signed_headers(self._keys, webhook.id, int(time.time()), body)
        try:
            async with self._http.post(
                self._url, data=body, headers=headers, allow_redirects=False
            ) as answer:
                # Only the status counts, but a body that is left unread costs the connection.
                with suppress(TimeoutError, aiohttp.ClientError):
                    await asyncio.wait_for(answer.content.read(_MAX_BODY_BYTES), _BODY_WAIT_S)
                return _failure_in(answer)
        except Exception as error:  # nothing that a receiver does may end the service
            return Failure(_cause_of(error))


def body_of(webhook: Webhook) -> bytes:
    head = to_json(webhook.type), to_json(webhook.created_at)
    return b'{"type":%b,"timestamp":%b,"data":%b}' % (*head, webhook.data.encode())


def signed_headers(
    keys: Sequence[bytes], webhook_id: str, timestamp: int, body: bytes
) -> dict[str, str]:
    content = f"{webhook_id}.{timestamp}.".encode() + body
    signatures = (b64encode(hmac.digest(key, content, "sha256")).decode() for key in keys)
    return {
        "content-type": "application/json",
        "webhook-id": webhook_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": " ".join(f"v1,{signature}" for signature in signatures),
    }


def _failure_in(answer: aiohttp.ClientResponse) -> Failure | None:
    if 200 <= answer.status < 300:
        return None
    note = ", and redirects are not followed" * (300 <= answer.status < 400)
    asked = answer.headers.get("retry-after", "")
    wait_s = min(float(asked), _MAX_RETRY_AFTER_S) if asked.isdecimal() else 0
    return Failure(f"the receiver answered {answer.status}{note}", wait_s)


def _cause_of(error: Exception) -> str:
    match error:
        case TimeoutError():
            return f"the receiver gave no answer in {TIMEOUT_S} s"
        case aiohttp.ClientConnectorCertificateError():
            return "the receiver's certificate is not trusted, has expired or is another host's"
        case aiohttp.ClientSSLError():
            return "the TLS handshake with the receiver failed"
        case aiohttp.ClientConnectorDNSError():
            return "the receiver's host name cannot be resolved"
        case aiohttp.ClientConnectorError(errno=int(number)):
            return f"the receiver cannot be reached ({os.strerror(number)})"
    return f"the request failed ({type(error).__name__})"
