"""schemathesis, on each service's own OpenAPI document. FUZZ_EXAMPLES makes it look harder."""

import os
import sys

import pytest

from checkout import SERVICES
from saga_lab.stack import Process
from saga_lab.stack.ports import LOOPBACK
from saga_runtime.settings import service_url
from tests.support.orders import body
from tests.support.system import deployed

EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "40")
# Left to itself, the fuzzer is mostly stopped by a 404, or by a check that no schema states.
STEERING = """
[parameters]
"path.order_id" = "known"
"query.order_id" = "known"
"path.sku" = "known"
"path.parked_id" = { dictionary = "parked" }
"body.items[*].sku" = { dictionary = "skus" }
"body.items[*].quantity" = { dictionary = "amounts" }
"body.items[*].unit_price_minor" = { dictionary = "amounts" }
"body.currency" = "USD"
"body.ship_to.country" = "AE"
"body.discount_minor" = 0
"body.fulfilment" = "immediate"

[dictionaries]
parked.values = [1, 5, 10, 15, 20]
skus.values = ["known", "unknown"]
amounts.values = [1, 2, 50]
"""


@pytest.fixture(scope="module")
async def target(infra, tmp_path_factory):
    """A shop of its own, with an escalated order and parked records in every service."""
    async with deployed(infra, tmp_path_factory.mktemp("fuzz")) as system:
        await system.run_all()
        await system.client.set_stock("known", 10**6)
        await system.client.place(body("known", order_id="known"), wait_s=30)
        async with system.kafka.producer() as producer:
            for _ in range(20):
                await producer.send_and_wait(system.kafka.topic, b"junk")
        await system.caught_up()
        for service in SERVICES:
            await system.sql(service, "UPDATE saga_state SET escalation = 'for the fuzzer'")
        yield system


@pytest.mark.slow
@pytest.mark.parametrize("config", ["", STEERING], ids=["free", "steered"])
@pytest.mark.parametrize("service", SERVICES)
async def test_schemathesis_finds_no_server_error(target, service, config, tmp_path):
    url = service_url(target.env, service)
    assert url.startswith(f"http://{LOOPBACK}:")
    (tmp_path / "schemathesis.toml").write_text(config)
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json", f"--url={url}"),
        f"--header=Authorization: Bearer {target.env['SAGA_ADMIN_TOKEN']}",
        "--checks=not_a_server_error,response_schema_conformance",
        f"--max-examples={EXAMPLES}",
        *("--seed=1", "--generation-database=none", "--max-redirects=0", "--no-color"),
    ]
    # An empty environment names no proxy.
    fuzzer = Process("schemathesis", tmp_path / "log", command, {"cwd": tmp_path, "env": {}})
    try:
        await fuzzer.complete(timeout_s=600)
    finally:
        print(fuzzer.output())
    assert target.fleet.running(service)
    if config and service == "order":
        assert len(await target.sql("order", "SELECT FROM orders")) > 1, "it got no order in"
