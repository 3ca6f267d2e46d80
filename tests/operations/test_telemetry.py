import json
import re
import shutil
import socket
import subprocess
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from checkout import SERVICES
from saga_runtime.settings import service_url
from tests.support.orders import body
from tests.support.system import until

ALERTS = Path(__file__).parents[2] / "deploy/alerts.yml"
TRACE_ID, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


async def test_a_checkout_is_one_connected_trace(system):
    spans, raw = {}, []

    async def collect(request):
        raw.append(await request.read())
        for resource in ExportTraceServiceRequest.FromString(raw[-1]).resource_spans:
            spans.update({span.span_id.hex(): span for span in resource.scope_spans[0].spans})
        return web.Response()

    (app := web.Application()).router.add_post("/v1/traces", collect)
    async with TestServer(app) as collector:
        services = await system.run_all(
            env={"OTEL_EXPORTER_OTLP_ENDPOINT": str(collector.make_url(""))}
        )
        headers = {"traceparent": f"00-{TRACE_ID}-{CALLER}-01", "Prefer": "wait=30"}
        await system.client.request(
            "order", "POST", "/orders", body(await system.stocked()), headers
        )
        await services.stop()

    def ancestry(span):
        parent = span.parent_span_id.hex()
        return [*([] if parent == CALLER else ancestry(spans[parent])), span.name]

    assert {span.trace_id.hex() for span in spans.values()} == {TRACE_ID}
    longest = max(map(ancestry, spans.values()), key=len)
    assert [name.removeprefix("process ") for name in longest[:10]] == [
        *("Place", "OrderCreated", "StockReserved", "Authorized", "PaymentAuthorized", "Booked"),
        *("CourierBooked", "Captured", "PaymentCaptured", "OrderConfirmed"),
    ]
    kinds = [span.name.split()[0] for span in spans.values()]
    assert (kinds.count("send"), kinds.count("call")) == (8, 4)
    assert b"Example" not in b"".join(raw)


@pytest.mark.slow
async def test_a_silent_collector_holds_up_neither_an_order_nor_the_exit(system):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        services = await system.run_all(env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})
        order = await system.client.place(body(await system.stocked()), wait_s=30)
        await services.stop()
    assert (order["saga"], services.returncode) == ("COMPLETED", 0)


async def scrape(system):
    samples = []
    headers = {"Authorization": f"Bearer {system.env['SAGA_API_TOKEN']}"}
    async with aiohttp.ClientSession(headers=headers) as http:
        for service in SERVICES:
            async with http.get(f"{service_url(system.env, service)}/metrics") as reply:
                families = text_string_to_metric_families(await reply.text())
                samples += [sample for family in families for sample in family.samples]
    return samples


async def test_metrics_count_what_happened_and_logs_tell_no_secret(system):
    services = await system.run_all()
    await system.sql("payment", "ALTER TABLE payments ADD CHECK (amount_minor <> 21000)")
    sku = await system.stocked()
    parked = await system.client.place(body(sku, 3, email="buyer@example.com"))
    for order in (body(sku), body(sku, country="AQ")):
        await system.client.place(order, 30)
    await system.sql("order", "ALTER TABLE orders ADD CHECK (amount_minor <> 28000)")
    assert (await system.client.request("order", "POST", "/orders", body(sku, 4))).status == 500
    await system.caught_up()

    async def with_lag():  # which is measured every few seconds
        samples = await scrape(system)
        return "saga_consumer_lag" in {sample.name for sample in samples} and samples

    samples = await until(with_lag)

    def total(name, **labels):
        return sum(
            s.value for s in samples if s.name == name and s.labels.items() >= labels.items()
        )

    assert total("saga_ended_total", outcome="COMPLETED") == 1
    assert total("saga_ended_total", outcome="FAILED", failed_step="shipping") == 1
    assert total("saga_duration_seconds_count") == 2
    assert 0 < total("saga_duration_seconds_sum") < 60
    assert total("saga_parked", service="payment") == 2
    assert total("saga_records_read_total", service="order") == 8 + 7 + 2 + 1  # the claim
    assert total("saga_step_seconds_count") > 0
    # tests/cdc and tests/webhooks have the rest.
    used = set(re.findall(r"saga_(?!cdc_|webhooks_total)\w+", ALERTS.read_text()))
    assert used <= {sample.name for sample in samples}

    lines = [json.loads(line) for line in services.output().splitlines()]
    assert [line["order_id"] for line in lines if line["event"] == "event parked"] == [
        parked["order_id"]
    ]
    assert any("CheckViolationError" in line.get("exception", "") for line in lines)
    secrets = [value for name, value in system.env.items() if name.endswith(("TOKEN", "DSN"))]
    private = (*secrets, "Example", "buyer@", "pm_card", "Failing row")
    assert not [text for text in private if text in services.output()]


@pytest.fixture
def promtool(pytestconfig):
    """Unpacked rather than installed, as Debian's package would start a server."""
    if found := shutil.which("promtool"):
        return found
    folder = pytestconfig.cache.mkdir("prometheus")
    if not (program := folder / "usr/bin/promtool").exists():
        fetch = "apt-get -qq download prometheus && dpkg-deb -x prometheus_*.deb ."
        subprocess.run(fetch, shell=True, cwd=folder, check=True, timeout=300)
    return program


def test_promtool_accepts_the_alerts_and_they_fire_when_they_should(promtool):
    for check in (
        ["check", "rules", ALERTS],
        ["test", "rules", Path(__file__).with_name("alerts.test.yml")],
    ):
        done = subprocess.run([promtool, *check], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
