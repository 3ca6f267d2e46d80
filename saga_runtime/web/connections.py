"""Closes the HTTP connections of clients that stall, before they use up the process's files.

uvicorn times only the pause after a response, and any byte from the client cancels that timer.
"""

import asyncio
import resource
from contextlib import suppress
from operator import attrgetter

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

SWEEP_EVERY_S = 1
# Counted in sweeps, not by the clock, so that a pause of this process is not blamed on a client.
_MOST_STALLED_SWEEPS = 20
_WANTED_FILES = 65_536
_SPARE_FILES = 128  # for Postgres, Kafka and the providers

# Of all the servers in the process, as they share its limit on files. Oldest first.
_open: dict[Connection, None] = {}


def raise_file_limit() -> None:
    """The usual soft limit of 1,024 is for programs that call `select`, which this one does not."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS may allow fewer than its hard limit says
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _WANTED_FILES)), hard))


class Connection(HttpToolsProtocol):
    stalled_sweeps = 0
    _last_whole_request: object = object()  # its scope

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(_open) >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_FILES:
            _make_room()
        _open[self] = None

    def connection_lost(self, exc: Exception | None) -> None:
        _open.pop(self, None)
        super().connection_lost(exc)

    def on_message_complete(self) -> None:
        self._last_whole_request = self.scope
        self.stalled_sweeps = 0
        super().on_message_complete()
        if self.cycle.response_complete:  # answered early, as with a 401: the pause starts only now
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    def sweep(self) -> None:
        self.stalled_sweeps = self.stalled_sweeps + 1 if self._waits_for_client() else 0
        if self.stalled_sweeps > _MOST_STALLED_SWEEPS:
            self.drop()

    def drop(self) -> None:
        _open.pop(self, None)
        self.transport.abort()  # `close` would wait for the client to read

    def is_being_served(self) -> bool:
        """Whether the next move is the application's, which may take as long as it needs."""
        if self.cycle is None or self.cycle.response_complete or self.flow.write_paused:
            return False
        return bool(self.pipeline) or self.flow.read_paused or not self.cycle.more_body

    def _waits_for_client(self) -> bool:
        if self.transport.get_write_buffer_size():
            return True
        is_idle = self.scope is self._last_whole_request and self.timeout_keep_alive_task
        return not (is_idle or self.is_being_served())


def _make_room() -> None:
    """Drops the connection that has stalled longest, or else the oldest that awaits no answer."""
    expendable = (connection for connection in _open if not connection.is_being_served())
    if connection := max(expendable, key=attrgetter("stalled_sweeps"), default=None):
        connection.drop()
