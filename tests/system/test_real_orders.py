"""Eight trading days of a real retailer, through the command line."""

import asyncio
import json
from pathlib import Path

import pytest

from checkout import SERVICES
from checkout.client import CheckoutClient
from saga_runtime.settings import read_env_file
from tests.support.system import saga
from tests.support.up import Up

RETAIL = Path(__file__).parents[3] / "shared/retail"

pytestmark = pytest.mark.skipif(
    not RETAIL.is_dir(), reason="the retail data set is not beside this clone, in ../shared/retail"
)


async def assert_all_as_expected(env):
    expected = json.loads((RETAIL / "expected.json").read_text())
    assert (await saga("stock", "import", RETAIL / "stock.csv", env=env)).code == 0
    placed = await saga("place", RETAIL / "orders.jsonl", "--wait", "--json", env=env)
    assert placed.code == 0, placed.err

    results = [json.loads(line) for line in placed.out.splitlines()]
    assert {result["order_id"]: result["outcome"] for result in results} == expected["outcomes"]
    async with CheckoutClient(env) as client:
        on_hand = {sku: (await client.stock(sku))["on_hand"] for sku in expected["on_hand"]}
    assert on_hand == expected["on_hand"]

    audit = await saga("audit", "--json", env=env)
    report = json.loads(audit.out)
    assert (audit.code, report["orders"]["in_flight"], report["stock"]["held"]) == (0, 0, 0)
    assert report["money"]["GBP"]["charged_minor"] == expected["charged_minor"]


async def test_under_saga_up(tmp_path):
    async with Up(tmp_path) as up:
        await assert_all_as_expected(read_env_file(up.env_file))


@pytest.mark.slow
async def test_under_orchestration(system):
    await system.run_all(env={"SAGA_DRIVER": "orchestration"})
    await assert_all_as_expected(system.env)
    assert await system.sql("order", "SELECT FROM orders WHERE history IS NULL") == []


@pytest.mark.slow
async def test_with_two_replicas_of_each_service_and_relays_on_their_own(system):
    for _ in range(2):
        await asyncio.gather(*(system.fleet.run(service, relay=False) for service in SERVICES))
    await asyncio.gather(*map(system.fleet.relay, SERVICES))
    await assert_all_as_expected(system.env)
