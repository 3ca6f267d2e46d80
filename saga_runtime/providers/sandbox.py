"""What the sandbox providers share."""

import asyncio
from hashlib import sha256

import structlog
from pydantic import DirectoryPath, Field

from saga_runtime.decision import CallContext
from saga_runtime.settings import Environment, Settings


class SandboxSettings(Settings):
    sandbox_latency_ms: float = Field(0, ge=0, le=60_000)
    sandbox_ledger: DirectoryPath | None = None


class Sandbox:
    """An answer depends on the request alone, so every replica agrees."""

    def __init__(self, env: Environment, announcement: str) -> None:
        self._settings = SandboxSettings.read(env)
        structlog.get_logger().warning(announcement)

    async def _travel(self) -> None:
        if self._settings.sandbox_latency_ms:
            await asyncio.sleep(self._settings.sandbox_latency_ms / 1000)

    def _enter_in_ledger(self, request: CallContext, order_id: str) -> None:
        """One file for each idempotency key: a provider's books outlive our processes."""
        if ledger := self._settings.sandbox_ledger:
            (ledger / self._id_for(request)).write_text(order_id, encoding="utf-8")

    @staticmethod
    def _id_for(request: CallContext) -> str:
        return sha256(request.key.encode()).hexdigest()[:16]
