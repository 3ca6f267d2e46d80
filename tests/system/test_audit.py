import asyncio
import json

import pytest

from saga_ops.audit.report import run_audit
from tests.support.orders import body
from tests.support.system import deployed


@pytest.fixture(scope="module")
async def books(infra, tmp_path_factory):
    """A stopped system that sold its one unit to `sold`, after `voided` had let go of it."""
    async with deployed(infra, tmp_path_factory.mktemp("books")) as system:
        services = await system.run_all()
        await system.client.set_stock("X", 1)
        await system.client.place(body("X", order_id="voided", country="AQ"), 30)
        await system.client.place(body("X", order_id="sold"), 30)
        await services.stop()
        yield system


async def test_the_totals_of_clean_books(books):
    done = await books.saga("audit", "--json")
    report = json.loads(done.out)
    assert (done.code, report["breaches"]) == (0, [])
    assert report["orders"] == {
        "total": 2,
        "completed": 1,
        "failed": 1,
        "in_flight": 0,
        "overdue": 0,
    }
    assert report["money"]["USD"]["charged_minor"] == 7000
    assert report["stock"] == {"skus": 1, "supplied": 1, "sold": 1, "held": 0, "on_hand": 0}


@pytest.mark.parametrize(
    ("service", "row", "column", "planted", "kinds"),
    [
        ("inventory", "reservations voided", "status", "RESERVED", {"oversold"}),
        ("inventory", "reservations voided", "status", "PENDING", {"leaked_hold"}),
        ("inventory", "reservations sold", "cart", '{"X": 2}', {"oversold", "wrong_cart"}),
        ("inventory", "reservations sold", "order_id", "other", {"unknown_order"}),
        ("inventory", "stock X", "on_hand", 1, {"stock_unbalanced"}),
        ("payment", "payments voided", "status", "CHARGED", {"charged_but_cancelled"}),
        ("payment", "payments voided", "status", "AUTHORIZED", {"leaked_hold"}),
        ("payment", "payments sold", "status", "REFUNDED", {"confirmed_unfulfilled"}),
        ("payment", "payments sold", "amount_minor", 1, {"wrong_amount", "money_unbalanced"}),
        ("shipping", "shipments voided", "status", "DISPATCHED", {"fulfilled_unconfirmed"}),
        ("order", "orders sold", "saga", "RUNNING", {"stuck"}),
    ],
)
async def test_a_planted_breach_is_caught(books, service, row, column, planted, kinds):
    table, key = row.split()
    where = f"{'sku' if table == 'stock' else 'order_id'} = '{key}'"
    [(true,)] = await books.sql(service, f"SELECT {column} FROM {table} WHERE {where}")
    await books.sql(service, f"UPDATE {table} SET {column} = $1 WHERE {where}", planted)
    try:
        done = await books.saga("audit", "--json")
    finally:
        where = where.replace(key, planted) if column == "order_id" else where
        await books.sql(service, f"UPDATE {table} SET {column} = $1 WHERE {where}", true)
    assert done.code == 1
    assert {breach["kind"] for breach in json.loads(done.out)["breaches"]} >= kinds


async def test_the_database_that_fails_is_the_one_named(system):
    await system.sql("payment", "DROP TABLE payments")
    done = await system.saga("audit")
    assert (done.code, done.err.split(" database")[0]) == (2, "error: the payment")


@pytest.mark.slow
async def test_sagas_in_flight_are_no_breach(system):
    await system.run_all(env={"SAGA_SANDBOX_LATENCY_MS": "20"})
    sku = await system.stocked(10_000)
    kinds = [{}, {"country": "AQ"}, {"payment_method": "pm_capture_fails"}, {"timeout_s": 0.05}]

    async def buy(kind):
        for _ in range(12):
            await system.client.place(body(sku, **kind), wait_s=60)

    load = asyncio.gather(*(buy(kind) for kind in kinds * 45))
    seen_in_flight = 0
    while not load.done():
        report = await run_audit(system.env)
        assert report.breaches == []
        seen_in_flight += report.orders["in_flight"]
    await load
    assert seen_in_flight
    assert (await system.settled()).orders["total"] == 2160  # more than one page
