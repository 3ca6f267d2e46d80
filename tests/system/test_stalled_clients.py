"""A client that stalls loses its connection. One that waits for us, or rests, does not."""

import asyncio
import resource
import socket
import sys
import time
from contextlib import ExitStack, asynccontextmanager, suppress

import pytest

from saga_lab.stack import free_port
from tests.support.system import until

GET = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
WAIT = GET.replace(b"healthz", b"wait")
LARGE = GET.replace(b"healthz", b"large")
POST = b"POST /body HTTP/1.1\r\nHost: x\r\nContent-Length: 10000\r\n\r\n"
REFUSED = POST.replace(b"body", b"refused")  # answered before its body is read
LARGE_BYTES = 20_000_000  # more than the kernel's buffers hold
SERVER = f"""
import asyncio, resource, sys, uvloop
from fastapi import FastAPI, Request, Response
from saga_runtime.web import server
from saga_runtime.web.bodies import read_bytes

port, sweep_s, soft, hard = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_NOFILE, (int(soft), int(hard)))
if sweep_s:
    server.SWEEP_EVERY_S = float(sweep_s)
app, released = FastAPI(), asyncio.Event()

@app.api_route("/{{path}}", methods=["GET", "POST"])
async def answer(path: str, request: Request):
    match path:
        case "wait": await released.wait()
        case "release": released.set()
        case "body": await read_bytes(request)
        case "large": return Response(bytes({LARGE_BYTES}))
    return Response("done")

uvloop.run(server.Server({{"SAGA_ORDER_PORT": port}}, "order", app).run())
"""


class Clients(ExitStack):
    def __init__(self, port):
        super().__init__()
        self.port = port

    def connect(self, sent=b""):
        client = self.enter_context(socket.create_connection(("127.0.0.1", self.port), 10))
        client.sendall(sent)
        return client

    def answered(self, sent):
        client = self.connect(sent)
        assert is_answered(client)
        return client


@asynccontextmanager
async def serving(sweep_s="", soft_files=1024, hard_files=1024):
    arguments = map(str, (port := free_port(), sweep_s, soft_files, hard_files))
    child = await asyncio.create_subprocess_exec(sys.executable, "-c", SERVER, *arguments)

    async def is_up():
        with suppress(ConnectionError):
            return clients.answered(GET)

    try:
        with Clients(port) as clients:
            await until(is_up)
            yield clients
    finally:
        child.kill()
        await child.wait()


def is_answered(client):
    answer = b""
    with suppress(ConnectionError):
        while not answer.endswith(b"done") and (part := client.recv(1)):
            answer += part
    return answer.startswith(b"HTTP/1.1 200")


def is_closed(client):
    client.setblocking(False)
    try:
        return not client.recv(1)
    except BlockingIOError:
        return False
    except ConnectionError:
        return True
    finally:
        client.settimeout(10)


def bytes_left(client):
    total = 0
    with suppress(ConnectionError):
        while total < LARGE_BYTES and (part := client.recv(1 << 20)):
            total += len(part)
    return total


@pytest.mark.parametrize(
    "sweep_s", [0.1, pytest.param("", marks=pytest.mark.slow)], ids=["hastened", "real time"]
)
async def test_stalled_connections_are_closed_within_30_s_and_no_others(sweep_s):
    async with serving(sweep_s) as clients:
        waiting, waiting_ahead = clients.connect(WAIT), clients.connect(WAIT + POST)
        resting, resting_after_refusal = clients.answered(GET), clients.answered(REFUSED)
        resting_after_refusal.sendall(bytes(10_000))
        deaf = clients.connect(LARGE)
        deaf.recv(1)
        trickles = {
            "a trickle of headers": (clients.connect(GET[:-2] + b"X: "), b"x"),
            "a trickle of body": (clients.connect(POST), b"x"),
            "a trickle of refused body": (clients.answered(REFUSED), b"x"),
            "a trickle of blank lines": (clients.answered(GET), b"\r\n"),
        }
        stalled = {name: client for name, (client, _) in trickles.items()} | {
            "no bytes": clients.connect(),
            "half a request line": clients.connect(GET[:7]),
            "half the headers": clients.connect(GET[:-4]),
            "half a body": clients.connect(POST + b"half"),
            "half a refused body": clients.answered(REFUSED + b"half"),
            "half a second request, sent with the first": clients.answered(GET + GET[:7]),
            "half a second request, sent later": (later := clients.answered(GET)),
        }
        later.sendall(GET[:7])

        give_up_at = time.monotonic() + 30
        while still_open := [name for name, client in stalled.items() if not is_closed(client)]:
            assert time.monotonic() < give_up_at, still_open
            for client, drop in trickles.values():
                with suppress(ConnectionError):
                    client.sendall(drop)
            await asyncio.sleep(0.05)

        clients.answered(GET.replace(b"healthz", b"release"))
        assert is_answered(waiting)
        assert is_answered(waiting_ahead)
        for client in (resting, resting_after_refusal):
            client.sendall(GET)
            assert is_answered(client)
        assert bytes_left(deaf) < LARGE_BYTES


@pytest.mark.parametrize("hard_files", [4096, 1024])
async def test_health_answers_beside_more_silent_connections_than_the_file_limit(hard_files):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    async with serving(hard_files=hard_files) as clients:
        waiting = clients.connect(WAIT)
        clients.answered(GET)
        silent = [clients.connect(GET[: number % 2 * 7]) for number in range(1100)]
        assert is_answered(clients.connect(GET))
        assert is_closed(silent[0]) == (hard_files == 1024)  # dropped only for want of files
        clients.answered(GET.replace(b"healthz", b"release"))
        assert is_answered(waiting)
