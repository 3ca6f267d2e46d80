"""Stripe's SDK, paced, with each error sorted into a refusal or an unknown outcome."""

import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import aiohttp
import stripe
from pydantic import Field, SecretStr, field_validator

from saga_runtime.errors import OutageError, SetupError
from saga_runtime.providers.pacing import Lane
from saga_runtime.providers.settings import ApiSettings, codes
from saga_runtime.settings import Environment

_LANES = 4  # Stripe allows an endpoint a quarter of an account's rate
_CALLS_AT_ONCE = 64
# These come as a 400, but say nothing of the payment.
_NOT_A_REFUSAL = frozenset(
    {
        "account_invalid",
        "idempotency_key_in_use",
        "livemode_mismatch",
        "lock_timeout",
        "parameter_unknown",
        "secret_key_required",
        "testmode_charges_only",
    }
)


class StripeSettings(ApiSettings):
    api_base: str = stripe.DEFAULT_API_BASE
    requests_per_s: float | None = Field(None, ge=1)

    @field_validator("api_key")
    @classmethod
    def _is_secret(cls, key: SecretStr) -> SecretStr:
        if key.get_secret_value().startswith("pk_"):
            raise ValueError("is a publishable key: use a secret or a restricted one")
        return key


class RefusedError(Exception):
    """Stripe understood the request, and did not do it."""


class CardRefusedError(RefusedError):
    pass


class MissingError(OutageError):
    """This account has no such object."""


class ReplayedFailureError(OutageError):
    """The 500 of an earlier try, which this key will bring back for a day."""


class StripeApi:
    def __init__(self, env: Environment) -> None:
        settings = StripeSettings.read(env, "stripe")
        key = settings.api_key.get_secret_value()
        self._requests_per_s = settings.requests_per_s or (25 if "_test_" in key else 100)
        stripe.enable_telemetry = False
        tls = ssl.create_default_context(cafile=stripe.ca_bundle_path)
        self._http = stripe.AIOHTTPClient(
            timeout=aiohttp.ClientTimeout(total=settings.timeout_s),
            connector=aiohttp.TCPConnector(ssl=tls, limit=0),
        )
        # The runtime retries, durably, and the SDK's own retries would escape the pacing.
        self.v1 = stripe.StripeClient(
            key,
            base_addresses={"api": settings.api_base},
            http_client=self._http,
            max_network_retries=0,
        ).v1

    def lane(self) -> StripeLane:
        return StripeLane("Stripe", self._requests_per_s / _LANES, _CALLS_AT_ONCE)

    async def aclose(self) -> None:
        await self._http.close_async()  # type: ignore[no-untyped-call]


class StripeLane(Lane):
    async def send[T](self, request: Callable[[], Awaitable[T]]) -> T:
        try:
            return await self.paced(request, lambda error: isinstance(error, stripe.RateLimitError))
        except stripe.StripeError as error:
            raise _sorted(error) from None
        except (aiohttp.ClientError, TimeoutError) as error:  # the SDK reads the body unguarded
            raise OutageError(f"Stripe's answer broke off: {type(error).__name__}") from None


async def every(
    send: Callable[..., Awaitable[Any]], read: Callable[..., Awaitable[Any]], **filters: str
) -> AsyncIterator[Any]:
    """Each object of a list. The SDK's own paging would not go through `send`."""
    while True:
        page = await send(partial(read, {**filters, "limit": 100}))
        for item in page.data:
            yield item
        if not page.has_more:
            return
        filters["starting_after"] = page.data[-1].id


def poll_s(created_at: int, cap_s: float) -> float:
    """The longer something has taken, the less often it is asked about."""
    return min(max((time.time() - created_at) / 10, 1), cap_s)


def is_replay(answer: stripe.StripeObject) -> bool:
    """A replay shows the object as it was at the first try, not as it is."""
    assert answer.last_response
    return answer.last_response.headers.get("Idempotent-Replayed") == "true"


def _sorted(error: stripe.StripeError) -> Exception:
    if not (status := error.http_status):
        return OutageError(f"Stripe did not answer: {type(error.__cause__ or error).__name__}")
    body = error.json_body.get("error") if isinstance(error.json_body, dict) else None
    fault = body if isinstance(body, dict) else {}
    code, param = fault.get("code"), fault.get("param")
    what = codes(code or fault.get("type"), fault.get("decline_code"), param)
    if isinstance(error, stripe.CardError):
        return CardRefusedError(what)
    is_ours = isinstance(error, stripe.InvalidRequestError) and code not in _NOT_A_REFUSAL
    if is_ours and (status == 400 or param == "payment_method"):
        return RefusedError(what)
    cause = f"Stripe answered {status} ({what})"
    if status in (401, 403):
        return SetupError(f"{cause}: check SAGA_STRIPE_API_KEY and its permissions")
    if status == 404 and code == "resource_missing":
        return MissingError(f"{cause}: is SAGA_STRIPE_API_KEY of another account or mode?")
    is_replayed = (error.headers or {}).get("Idempotent-Replayed") == "true"
    return ReplayedFailureError(cause) if is_replayed and status >= 500 else OutageError(cause)
