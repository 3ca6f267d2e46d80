"""EasyPost's blocking SDK, paced, with each error sorted into a refusal or an unknown outcome."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from easypost.easypost_client import EasyPostClient
from easypost.errors.general.easypost_error import EasyPostError
from easypost.requestor import RequestMethod, Requestor
from requests.adapters import HTTPAdapter

from saga_runtime.providers.pacing import Lane
from shipping_svc.easypost_errors import classify
from shipping_svc.easypost_settings import EasyPostSettings

_CALLS_AT_ONCE = 32


class EasyPostLane(Lane):
    def __init__(self, settings: EasyPostSettings, requests_per_s: float) -> None:
        super().__init__("EasyPost", requests_per_s, _CALLS_AT_ONCE)
        base = settings.api_base.removesuffix("/v2")
        client = EasyPostClient(settings.api_key.get_secret_value(), f"{base}/v2")
        client.timeout = settings.timeout_s  # type: ignore[assignment]
        # The SDK has no options for these. It would keep ten connections, retry past the pacing,
        # and let a ~/.netrc replace the key.
        client._requests_session.mount(base, HTTPAdapter(pool_maxsize=_CALLS_AT_ONCE))
        client._requests_session.trust_env = False
        # Plain JSON: the SDK's models import a module for each object in an answer.
        self._request = Requestor(client).request  # type: ignore[no-untyped-call]
        self._threads = ThreadPoolExecutor(_CALLS_AT_ONCE, "easypost")

    async def get(self, path: str) -> dict[str, Any]:
        return await self._send(RequestMethod.GET, path, {})

    async def post(self, path: str, **body: object) -> dict[str, Any]:
        return await self._send(RequestMethod.POST, path, body)

    async def _send(self, method: RequestMethod, path: str, body: dict[str, Any]) -> dict[str, Any]:
        in_thread = asyncio.get_running_loop().run_in_executor
        request = partial(in_thread, self._threads, self._request, method, path, body)
        try:
            return await self.paced(request, lambda error: getattr(error, "http_status", 0) == 429)
        except EasyPostError as error:
            raise classify(error) from None
