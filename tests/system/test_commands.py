import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from aiokafka.admin import RecordsToDelete

from checkout import SERVICES
from saga_lab.stack import provision
from tests.support.orders import body, unique
from tests.support.system import saga

SCENARIO = """
title = "Wrong on purpose"
[[step]]
do = "place"
order_id = "O-1"
items = [{ sku = "none", quantity = 1, unit_price_minor = 1 }]
[[step]]
do = "expect"
order_id = "O-1"
"""


async def test_the_demo_passes_every_scenario_and_fails_on_a_wrong_outcome(tmp_path):
    (wrong := tmp_path / "wrong.toml").write_text(SCENARIO + 'saga = "COMPLETED"')
    done = await saga("demo", env={"SAGA_TIMEOUT_S": "not for the demo"})
    assert done.code == 0, done.out + done.err
    assert "11 passed, 0 failed" in done.out
    assert "Audit clean" in done.out

    done = await saga("demo", wrong, env={})
    assert done.code == 1
    assert "step 2 (expect): saga is " in done.out


async def test_scenarios_can_be_repeated_on_a_running_stack(shop, tmp_path):
    for done in await asyncio.gather(shop.saga("scenario"), shop.saga("scenario")):
        assert done.code == 0, done.out + done.err
        assert "can stop a service: silent-service" in done.out
    (wrong := tmp_path / "wrong.toml").write_text(SCENARIO + 'saga = "COMPLETED"')
    assert (await shop.saga("scenario", wrong)).code == 1


async def test_scenarios_refuse_a_stack_with_a_real_provider(shop):
    async def health(_):
        return web.json_response({"provider": "stripe"})

    (app := web.Application()).router.add_get("/healthz", health)
    async with TestServer(app) as payment:
        done = await shop.saga("scenario", SAGA_PAYMENT_URL=str(payment.make_url("")))
    assert done.code == 2
    assert "provider is stripe" in done.err


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("", "step 2 expect: Value error, it expects nothing"),
        ("sgaa = 1", "step 2 expect sgaa"),
        ("=", "line 10"),
    ],
)
async def test_a_bad_scenario_file_is_refused_before_anything_starts(tmp_path, ending, message):
    (file := tmp_path / "bad.toml").write_text(SCENARIO + ending)
    done = await saga("demo", file, env={})
    assert (done.code, done.out) == (2, "")
    assert message in done.err


async def test_a_trace_is_a_timeline_that_hides_the_address(shop):
    await shop.client.set_stock(sku := unique("[red]:smile:"), 1)
    order_id = (await shop.client.place(body(sku, country="AQ"), 30))["order_id"]
    text, data = await asyncio.gather(
        shop.saga("trace", order_id), shop.saga("trace", order_id, "--json")
    )

    assert f"1 × {sku}, 70.00 USD, to AQ" in text.out
    assert "↩ PaymentVoided" in text.out
    events = json.loads(data.out)["events"]
    assert [(e["service"], e["type"]) for e in events if e["compensation"]] == [
        ("payment", "PaymentVoided"),
        ("inventory", "StockReleased"),
        ("order", "OrderCancelled"),
    ]
    assert "Exampl" not in text.out + data.out
    assert "pm_card" not in text.out + data.out


async def test_a_trace_needs_no_database(shop):
    order_id = (await shop.client.place(body(await shop.stocked()), 30))["order_id"]
    trace = json.loads((await shop.saga("trace", order_id, "--json", SAGA_ORDER_DSN="")).out)
    assert (len(trace["events"]), trace["status"]) == (8, None)
    assert (trace["money"], trace["waiting"]) == ("charged", None)


async def test_a_trace_of_no_order_says_so(shop):
    done = await shop.saga("trace", "mistyped")
    assert (done.code, done.err) == (2, "error: there is no order mistyped\n")


async def test_a_trace_says_when_events_have_aged_out(system):
    await system.run_all()
    order_id = (await system.client.place(body(await system.stocked()), 30))["order_id"]
    async with system.kafka.admin() as admin:
        partitions = await system.kafka.partitions(admin)
        await admin.delete_records(dict.fromkeys(partitions, RecordsToDelete(before_offset=-1)))
    done = await system.saga("trace", order_id)
    assert "CONFIRMED" in done.out
    assert "aged out" in done.out


async def test_migrating_is_needed_once_and_safe_twice_at_once(infra, system):
    env = system.env | await provision(infra.admin_dsn, SERVICES, prefix=unique("m"))
    env["SAGA_TOPIC"] = unique("topic")
    assert "run `saga migrate`" in (await saga("run", "order", env=env)).err

    both = await asyncio.gather(saga("migrate", env=env), saga("migrate", env=env))
    assert [done.code for done in both] == [0, 0]
    assert "".join(done.out for done in both).count("0001_orders.sql") == 1
    assert (await saga("migrate", env=env)).out == "up to date\n"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SAGA_API_TOKEN", ""),
        ("SAGA_TIMEOUT_S", "soon"),
        ("SAGA_ORDER_PORT", "70000"),
        ("SAGA_SANDBOX_LATENCY_MS", "-1"),
        ("SAGA_KAFKA_BOOTSTRAP", "no-port"),
        ("SAGA_ORDER_DSN", "mysql://user:hunter2@127.0.0.1/db"),
        ("SAGA_ORDER_DSN", "postgresql://user:hunter2/x@127.0.0.1/db"),
    ],
)
async def test_a_bad_setting_stops_start_up_and_is_named(shop, name, value):
    done = await shop.saga("run", "order", "payment", **{name: value})
    assert done.code == 2
    assert f"error: {name}" in done.err
    assert "hunter2" not in done.err
    assert "Traceback" not in done.err


async def test_services_cannot_share_a_database(shop):
    done = await shop.saga("migrate", SAGA_PAYMENT_DSN=shop.env["SAGA_ORDER_DSN"])
    assert "SAGA_PAYMENT_DSN names the database of order_svc" in done.err
