"""Choosing ports on loopback."""

import random
import socket
from pathlib import Path

from saga_lab.stack.files import write_private
from saga_runtime.errors import UserError

LOOPBACK = "127.0.0.1"

# Below the range that kernels give to outgoing connections, one of which could otherwise take a
# server's port while it restarts. A port is offered once, as its server may not have bound it yet.
_unoffered = random.SystemRandom().sample(range(20_000, 32_000), 12_000)


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    while _unoffered:
        if is_free(port := _unoffered.pop()):
            return port
    raise UserError(f"no port is free on {LOOPBACK}")


def remembered_port(path: Path) -> int:
    """The port kept at `path` while it is still free, or else a new one, kept there."""
    if path.exists() and is_free(port := int(path.read_text())):
        if port in _unoffered:
            _unoffered.remove(port)
        return port
    write_private(path, str(port := free_port()))
    return port
