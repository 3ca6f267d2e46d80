"""Every kind of request that we send to Stripe, checked against Stripe's own specification.

`stripe-mock` keeps no state, so it cannot lead the gateway down every path. The stand-in does that,
and each request that it receives is then sent to `stripe-mock` as it came.
"""

import os
import shutil
from dataclasses import replace

import aiohttp
import pytest

from checkout.audit.provider import reconcile
from saga_cli.standin import Fault, saved_card
from saga_lab.stack import Process, free_port
from saga_lab.stack.ports import LOOPBACK
from saga_ops.audit.report import Report
from tests.providers.adapters import PAYMENT, Recorder, charged, gateway_on, once, refund_part
from tests.providers.driver import BOOKED, CANCELLED, Driver
from tests.support.system import deployed

MODULE = "github.com/stripe/stripe-mock@v0.208.0"


class StripeMock(Process):
    def __init__(self, folder):
        self.port = free_port()
        # With either address left out, it would listen on every interface.
        http, https = f"{LOOPBACK}:{self.port}", f"{LOOPBACK}:{free_port()}"
        command = [folder / "stripe-mock", "-http-addr", http, "-https-addr", https]
        super().__init__("stripe-mock", folder / "stripe-mock.log", command)

    async def _is_ready(self):
        return "Listening for HTTP " in self.output()


@pytest.fixture
async def stripe_mock(tmp_path):
    go = shutil.which("go")
    assert go, "this test builds stripe-mock, and needs Go on the PATH: https://go.dev/doc/install"
    options = {"env": os.environ | {"GOBIN": str(tmp_path)}}
    await Process("go install", tmp_path / "go.log", [go, "install", MODULE], options).complete(600)
    async with (
        StripeMock(tmp_path) as mock,
        aiohttp.ClientSession(f"http://{LOOPBACK}:{mock.port}") as http,
    ):
        yield http


async def send_every_kind_of_request(providers, env):
    providers.faults.script("confirm", Fault.ERROR_BEFORE)  # so that an intent is abandoned
    async with gateway_on(providers.env) as gateway:
        for deployment, events in (("ours", [BOOKED, CANCELLED]), (None, [CANCELLED])):
            driver = Driver(gateway, "pm_card_visa", deployment)
            await driver.run()
            for event in events:
                driver.hear(event)
                await driver.run()
        away = {"payment_customer": "cus_1", "off_session": True}
        saved = replace(PAYMENT, order_id="O-2", payment_method=saved_card("cus_1"), **away)
        await refund_part(gateway, await charged(gateway, saved), "R-1", 100)
        for number in range(100):  # so that the audit asks for a second page
            await once(gateway.authorize, PAYMENT, attempt=number)
    await reconcile(env, Report())


@pytest.mark.slow
async def test_stripes_specification_accepts_every_request(infra, tmp_path, stripe_mock):
    async with Recorder() as providers, deployed(infra, tmp_path, providers.env) as system:
        await send_every_kind_of_request(providers, system.env)
    assert set(providers.requests) == {
        *("create", "confirm", "capture", "cancel", "retrieve", "list", "refund", "refunds"),
        "disputes",
    }
    sent = repr(providers.received)
    assert all(name in sent for name in ("cancellation_reason", "starting_after", "deployment"))
    assert all(name in sent for name in ("customer", "off_session", "refund_id"))
    for method, path, headers, body in providers.received:
        async with stripe_mock.request(method, path, headers=headers, data=body) as answer:
            assert answer.status == 200, (method, path, body, await answer.text())

    method, path, headers, body = providers.received[0]
    async with stripe_mock.request(method, path, headers=headers, data=body + b"&x=1") as answer:
        assert answer.status == 400, "it must refuse a parameter that Stripe lacks"
