"""Serves one service's routes, as one loop among the others of its process."""

import asyncio
import socket
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import cast

import structlog
import uvicorn
from starlette.types import ASGIApp

from saga_runtime.errors import UserError
from saga_runtime.settings import Environment, ProcessSettings, service_port
from saga_runtime.web.connections import SWEEP_EVERY_S, Connection, raise_file_limit

_BACKLOG = 8192


class Server:
    def __init__(self, env: Environment, service: str, app: ASGIApp) -> None:
        self._service = service
        self._address = (ProcessSettings.read(env).host, service_port(env, service))
        self.app = app

    async def run(self) -> None:
        raise_file_limit()
        config = uvicorn.Config(
            self.app,
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=75,  # longer than clients and load balancers keep theirs
            timeout_graceful_shutdown=1,
        )
        server = _Embedded(config)
        serving = asyncio.create_task(server.serve([self._listen()]))
        try:
            await asyncio.shield(serving)
        finally:
            server.stopping.set()
            await serving

    def _listen(self) -> socket.socket:
        host, port = self._address
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server(self._address, family=family, backlog=_BACKLOG)
        except OSError as error:
            raise UserError(
                f"cannot listen on {host}:{port} ({error.strerror}):"
                f" see SAGA_HOST and SAGA_{self._service.upper()}_PORT"
            ) from None
        structlog.get_logger().info("listening", service=self._service, host=host, port=port)
        return listener


class _Embedded(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stopping = asyncio.Event()

    async def main_loop(self) -> None:
        """Renews the Date header, and sweeps. uvicorn's own loop wakes ten times as often."""
        while not self.stopping.is_set():
            await self.on_tick(0)
            for connection in list(self.server_state.connections):
                cast(Connection, connection).sweep()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.stopping.wait(), SWEEP_EVERY_S)

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # the process handles them, for all of its servers
