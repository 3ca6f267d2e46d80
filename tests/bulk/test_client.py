import socket
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from checkout.client import CheckoutClient
from saga_ops.client import Problem
from saga_runtime.errors import OutageError, UserError
from saga_runtime.web import calling as client_module

HANG_UP = None


@asynccontextmanager
async def answering(*statuses, retry_s=5, tokens=("API", "ADMIN")):
    """A client, and the requests that reach a server whose last answer repeats."""
    requests = []

    async def answer(request):
        status = statuses[min(len(requests), len(statuses) - 1)]
        requests.append(request)
        if status is HANG_UP:
            request.transport.close()
        return web.json_response({"detail": "said\x1bso"}, status=status or 200)

    async with RawTestServer(answer) as server:
        env = {f"SAGA_{name}_PORT": str(server.port) for name in ("ORDER", "INVENTORY", "PAYMENT")}
        env |= {f"SAGA_{name}_TOKEN": name.lower() for name in tokens}
        async with CheckoutClient(env, retry_s) as client:
            yield client, requests


async def test_ids_stay_one_segment():
    async with answering(200) as (client, requests):
        await client.cancel("a/b?c%2F é")
        await client.stock("..")
        await client.payments("a&b+c")
    assert [request.raw_path for request in requests] == [
        "/orders/a%2Fb%3Fc%252F%20%C3%A9/cancel",
        "/stock/%2E%2E",
        "/payments?order_id=a%26b%2Bc",
    ]


async def test_an_outage_is_ridden_out():
    async with answering(503, HANG_UP, 202) as (client, requests):
        await client.place(b"{}", wait_s=0.5)
    assert [request.headers["Prefer"] for request in requests] == ["wait=1"] * 3


async def test_a_long_outage_names_the_service_and_its_address():
    async with answering(503, retry_s=0.1) as (client, _):
        with pytest.raises(OutageError, match=r"order service at http://127.0.0.1:\d+ is unavail"):
            await client.order("A")


async def test_a_stack_that_never_answered_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(client_module, "FIRST_CONTACT_S", 0)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        env = {"SAGA_ORDER_PORT": str(not_listening.getsockname()[1]), "SAGA_API_TOKEN": "api"}
        async with CheckoutClient(env) as client:
            with pytest.raises(OutageError, match="is `saga up` running"):
                await client.order("A")


@pytest.mark.parametrize(("status", "detail"), [(422, r"^said\\x1bso$"), (401, "SAGA_API_TOKEN")])
async def test_a_refusal_is_not_repeated(status, detail):
    async with answering(status) as (client, requests):
        with pytest.raises(Problem, match=detail) as raised:
            await client.place({})
    assert (raised.value.status, len(requests)) == (status, 1)


@pytest.mark.parametrize(("tokens", "sent"), [(["API", "ADMIN"], "api"), (["ADMIN"], "admin")])
async def test_the_weakest_token_that_is_set_is_sent(tokens, sent):
    async with answering(200, tokens=tokens) as (client, requests):
        await client.order("A")
    assert requests[0].headers["Authorization"] == f"Bearer {sent}"


async def test_changing_stock_needs_the_admin_token():
    async with answering(200, tokens=["API"]) as (client, _):
        with pytest.raises(UserError, match="SAGA_ADMIN_TOKEN is not set"):
            await client.set_stock("A", 1)
