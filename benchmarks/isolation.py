"""A network of loopback alone for the peers, as some look for updates or report their use."""

import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

OUTER_NETWORK = "BENCHMARK_OUTER_NETWORK"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def isolate() -> None:
    """Runs this program again in a new network namespace, and returns only there."""
    network = str(Path("/proc/self/ns/net").readlink())
    if os.environ.get(OUTER_NETWORK, network) == network:
        as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
        command = ["unshare", "--net", *as_user, sys.executable, *sys.orig_argv[1:]]
        os.execvpe("unshare", command, os.environ | {OUTER_NETWORK: network})
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
