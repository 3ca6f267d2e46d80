"""Tokens for OAUTHBEARER: from a file, from an OAuth token endpoint, or signed for Amazon MSK.

aiokafka asks for one at each new connection. Any error but its own would end its background
tasks, so a refusal is `SaslAuthenticationFailed` here, and an outage `KafkaConnectionError`.
"""

import asyncio
import json
import re
import time
from base64 import b64encode
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from importlib.util import find_spec
from ssl import SSLContext
from typing import NamedTuple
from urllib.parse import quote

import aiohttp
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError, KafkaError, SaslAuthenticationFailed
from pydantic import BaseModel, Field, ValidationError

from saga_runtime.errors import UserError, describe, list_faults
from saga_runtime.kafka.settings import KafkaSettings
from saga_runtime.kafka.tls import trusting
from saga_runtime.settings import Environment, setting

_TOKEN = r"^[!-~]+$"
_FETCH_S = 3  # twice this fits in the time that a client has to start
_MIN_PAUSE_S = 1
# A signed token is good for 15 minutes, but the credentials behind it may have only five left.
_MSK_LIFETIME_S = 240


class Token(NamedTuple):
    text: str
    lifetime_s: float


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Reuses a token for half of its life, and for the rest of it while no new one can be had."""

    def __init__(self, fetch: Callable[[], Awaitable[Token]], extensions: str | None) -> None:
        self._fetch = fetch
        self._extensions = dict(
            each.split("=", 1) for each in (extensions or "").split(",") if each
        )
        self._text = ""
        self._failure: KafkaError | None = None
        self._renewal: asyncio.Task[None] | None = None
        self._asked_at = self._renew_at = self._expires_at = float("-inf")

    async def token(self) -> str:
        if time.monotonic() >= self._renew_at:
            if not self._renewal or self._renewal.done():
                self._renewal = asyncio.create_task(self._renew())
            await asyncio.shield(self._renewal)
        if self._failure and time.monotonic() >= self._expires_at:
            raise type(self._failure)(*self._failure.args)
        return self._text

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def renew_soon(self) -> None:
        """For when a broker has refused the token, as after its signing key was withdrawn."""
        self._renew_at = min(self._renew_at, self._asked_at + _MIN_PAUSE_S)

    async def _renew(self) -> None:
        self._asked_at = time.monotonic()
        try:
            self._text, lifetime_s = await self._fetch()
        except KafkaError as failure:
            self._failure, self._renew_at = failure, time.monotonic() + _MIN_PAUSE_S
        else:
            self._failure, self._renew_at = None, self._asked_at + lifetime_s / 2
            self._expires_at = self._asked_at + lifetime_s


def token_provider(env: Environment, settings: KafkaSettings) -> TokenProvider:
    if settings.kafka_oauth_token:
        return TokenProvider(partial(_read, env), settings.kafka_oauth_extensions)
    return _shared_provider(settings)


@lru_cache(maxsize=4)  # one token serves all the clients of a process
def _shared_provider(settings: KafkaSettings) -> TokenProvider:
    if not settings.kafka_msk_region:
        trust = trusting(settings.kafka_oauth_ca, "SAGA_KAFKA_OAUTH_CA")
        return TokenProvider(partial(_request, settings, trust), settings.kafka_oauth_extensions)
    if not find_spec("aws_msk_iam_sasl_signer"):
        raise UserError("SAGA_KAFKA_MSK_REGION needs the `msk` extra: pip install '.[msk]'")
    return TokenProvider(partial(_sign_for_msk, settings.kafka_msk_region), None)


async def _read(env: Environment) -> Token:
    """Never reused, as whatever writes the file replaces the token before it expires."""
    try:
        text = (setting(env, "SAGA_KAFKA_OAUTH_TOKEN") or "").strip()
    except UserError as error:
        raise SaslAuthenticationFailed(str(error)) from None
    if not re.match(_TOKEN, text):
        raise SaslAuthenticationFailed("SAGA_KAFKA_OAUTH_TOKEN must be the token and nothing else")
    return Token(text, lifetime_s=0)


class _Grant(BaseModel):
    access_token: str = Field(pattern=_TOKEN)
    expires_in: float = Field(60, ge=0, allow_inf_nan=False)  # an endpoint need not say


async def _request(settings: KafkaSettings, trust: SSLContext) -> Token:
    """The client credentials grant of RFC 6749."""
    url, secret = settings.kafka_oauth_token_url, settings.kafka_oauth_client_secret
    assert url
    assert secret
    client = (settings.kafka_oauth_client_id or "", secret.get_secret_value())
    basic = b64encode(":".join(quote(part, safe="") for part in client).encode()).decode()
    form = {
        "grant_type": "client_credentials",
        "scope": settings.kafka_oauth_scope,
        "audience": settings.kafka_oauth_audience,
    }
    source = "SAGA_KAFKA_OAUTH_TOKEN_URL"
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_FETCH_S)) as http,
            http.post(
                url,
                data={name: value for name, value in form.items() if value},
                headers={"Authorization": f"Basic {basic}", "Accept": "application/json"},
                allow_redirects=False,
                ssl=trust,
            ) as response,
        ):
            status, body = response.status, await response.read()
    except aiohttp.ClientConnectorCertificateError as error:
        cause = describe(error.certificate_error)
        raise SaslAuthenticationFailed(f"{source} fails SAGA_KAFKA_OAUTH_CA: {cause}") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise KafkaConnectionError(f"{source} does not answer: {describe(error)}") from None
    if status >= 500 or status in (408, 429):
        raise KafkaConnectionError(f"{source} answers {status}")
    if status != 200:
        raise SaslAuthenticationFailed(f"{source} answers {status}{_error_code(body)}")
    try:
        grant = _Grant.model_validate_json(body)
    except ValidationError as error:
        raise SaslAuthenticationFailed(f"{source} gave no token: {list_faults(error)}") from None
    return Token(grant.access_token, grant.expires_in)


def _error_code(body: bytes) -> str:
    """Such as `invalid_client`. The rest of the answer might repeat the secret."""
    try:
        code = json.loads(body)["error"]
        return f", {code}" if re.fullmatch(r"[a-z_]{1,40}", code) else ""
    except ValueError, LookupError, TypeError:
        return ""


async def _sign_for_msk(region: str) -> Token:
    def sign() -> str:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider  # slow, so in the thread

        return str(MSKAuthTokenProvider.generate_auth_token(region)[0])

    try:
        return Token(await asyncio.to_thread(sign), _MSK_LIFETIME_S)
    except AttributeError:  # the signer uses the credentials without checking that there are any
        raise SaslAuthenticationFailed("AWS's SDK finds no credentials for MSK") from None
    except Exception as error:
        raise KafkaConnectionError(f"cannot sign in to MSK: {describe(error)}") from None
