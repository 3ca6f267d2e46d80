"""One compose stack's life, in order. Run by `scripts/test-containers`, not by plain `pytest`."""

import asyncio
import json
import time

import pytest

from checkout import SERVICES
from checkout.client import CheckoutClient
from tests.containers.compose import Compose
from tests.support.orders import body, unique
from tests.support.system import until

RELAYS = [f"{service}-relay" for service in SERVICES]


@pytest.fixture(scope="module")
async def compose():
    stack = Compose()
    try:
        yield stack
    finally:
        print(await stack("--profile=relays", "logs", "--tail=30"))  # shown after a failure
        await stack("--profile=relays", "down", "--volumes", "--timeout=1")
        await stack.docker("image", "rm", "--force", f"{stack.env['COMPOSE_PROJECT_NAME']}:local")


@pytest.fixture
async def client(compose):
    """From the host, through the published ports."""
    async with CheckoutClient(compose.ports | await compose.tokens(), retry_s=90) as through_proxy:
        yield through_proxy


async def test_up_needs_no_preparation_and_prints_the_scenarios_traces(compose):
    output = await compose.up()
    assert "ShipmentDispatched" in output
    assert "↩ PaymentVoided" in output
    assert "silent-service" in output.partition("\n")[0]


async def test_the_readmes_order_completes_and_can_be_traced(compose, client):
    await client.set_stock("SKU-77", 10)
    order = await client.place(body("SKU-77", 2, order_id="O-9042"), wait_s=10)
    assert (order["saga"], order["amount_minor"]) == ("COMPLETED", 14000)
    assert "ShipmentDispatched" in await compose.saga("trace", "O-9042")


async def test_only_the_four_apis_and_the_console_are_published_and_only_on_loopback(compose):
    hosts = [
        binding["HostIp"]
        for container in await compose.inspect()
        for bindings in container["NetworkSettings"]["Ports"].values()
        for binding in bindings or []
    ]
    assert hosts == ["127.0.0.1"] * 5


async def test_the_console_answers_to_the_admin_token(compose):
    async with CheckoutClient(compose.ports | await compose.tokens()) as client:
        for path in ("/", "/orders", "/attention", "/static/console.css"):
            assert (await client.request("console", "GET", path, admin=True)).status == 200


@pytest.mark.parametrize("service", SERVICES)
async def test_a_service_is_not_root_and_has_only_its_own_secrets(compose, service):
    seen = await compose("exec", "-T", service, "sh", "-c", "id -u; find /secrets -type f")
    assert set(seen.split()) == {"10001", f"/secrets/{service}/dsn", "/secrets/tokens/env"}


async def test_both_servers_sync_before_they_acknowledge(compose):
    assert await compose.sql("SHOW fsync") == await compose.sql("SHOW synchronous_commit") == "on"
    assert "log.flush.interval.messages = 1\n" in await compose("logs", "kafka")


async def test_services_killed_under_load_lose_nothing(compose, client):
    await client.set_stock(sku := unique("SKU"), supplied := 1_000_000)
    placed, enough = [], asyncio.Event()

    async def buy():
        while not enough.is_set() and len(placed) < 20_000:
            placed.append(await client.place(body(sku)))
            await asyncio.sleep(0.05)

    async def more_orders():
        wanted = len(placed) + 200
        await until(lambda: asyncio.sleep(0, len(placed) >= wanted), timeout_s=90)

    before = await compose.settled()
    async with asyncio.TaskGroup() as buyers:
        for _ in range(8):
            buyers.create_task(buy())
        for victim in ("payment", "order"):
            await more_orders()
            await compose("kill", victim)
            [killed] = await compose.inspect(victim)
            assert killed["State"]["ExitCode"] == 137
            await compose("restart", "--no-deps", victim)
        await more_orders()
        enough.set()
    after = await compose.settled()
    assert after["orders"]["completed"] - before["orders"]["completed"] == len(placed)
    assert (await client.stock(sku))["on_hand"] == supplied - len(placed)
    await compose.saga("scenario")


async def test_sigterm_stops_each_service_promptly_with_status_0(compose):
    began = time.monotonic()
    await compose("stop", *SERVICES)
    assert time.monotonic() - began < 10
    assert [each["State"]["ExitCode"] for each in await compose.inspect(*SERVICES)] == [0] * 4


async def test_orders_events_and_tokens_survive_down_and_up(compose):
    async def kept():
        tokens = await compose(
            "run", "--rm", "-T", "--entrypoint=cat", "saga", "/secrets/tokens/env"
        )
        return tokens, json.loads(await compose.saga("trace", "O-9042", "--json"))

    before = await kept()
    await compose("down")
    await compose.up()
    assert await kept() == before
    assert (before[1]["saga"], len(before[1]["events"])) == ("COMPLETED", 8)


async def test_replicas_share_a_port_and_relays_run_alone(compose, client):
    env = {"NO_RELAY": "1", "COMPOSE_PROFILES": "relays"}
    await compose.up("--scale=order=2", env=env)
    assert all("--no-relay" in each["Args"] for each in await compose.inspect(*SERVICES))
    assert [each["State"]["Running"] for each in await compose.inspect(*RELAYS)] == [True] * 4

    first, second = [replica["Id"] for replica in await compose.inspect("order")]
    for stopped, other in [(first, second), (second, first)]:
        await compose.docker("start", other)
        await compose.docker("stop", stopped)
        assert (await client.place(body("SKU-77"), wait_s=30))["saga"] == "COMPLETED"
    await compose.settled()
