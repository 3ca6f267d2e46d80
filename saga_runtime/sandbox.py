"""What the sandbox providers share."""

import asyncio
from hashlib import sha256

import structlog
from pydantic import Field

from saga_runtime.settings import Environment, Settings


class SandboxSettings(Settings):
    sandbox_latency_ms: float = Field(0, ge=0, le=60_000)


class Sandbox:
    """It keeps no state: an answer depends on the request alone, so every replica agrees."""

    def __init__(self, env: Environment, announcement: str) -> None:
        self._latency_s = SandboxSettings.read(env).sandbox_latency_ms / 1000
        structlog.get_logger().warning(announcement)

    async def _travel(self) -> None:
        if self._latency_s:
            await asyncio.sleep(self._latency_s)

    @staticmethod
    def _id_for(key: str) -> str:
        return sha256(key.encode()).hexdigest()[:16]
