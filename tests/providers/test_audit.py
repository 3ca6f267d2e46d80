"""`saga audit --provider`."""

import asyncio
import json
from dataclasses import replace

import pytest

from checkout.audit.provider import reconcile
from events.refunds import RefundRequested
from saga_cli.standin import Fault, StandIn
from saga_ops.audit.report import Report
from tests.providers.adapters import PAYMENT, authorized, charged, once, refund_part
from tests.providers.checkout import Checkout
from tests.support.orders import body
from tests.support.system import deployed, saga

INSERT = """
    INSERT INTO payments (order_id, amount_minor, currency, reference, status, is_done_by_hand,
        version, size_bytes, payment_method, timeout_s, is_stock_held, undo_attempt,
        is_courier_booked, approvers, approved_by)
    VALUES ($1, $2, 'USD', $3, $4, $5, 1, 0, '', 0, true, 0, true, '{}', '{}')
"""
INSERT_REFUND = """
    INSERT INTO refund_steps (order_id, status, facts, version, size_bytes, refusals, is_running,
        is_done_by_hand)
    VALUES ($1, 'RefundPaid ' || $2, jsonb_build_object('RefundRequested', $3::text), 1, 0, 0,
        false, false)
"""


async def record(system, payment, status, amount_minor=None, is_done_by_hand=False):
    amount_minor = amount_minor or payment.amount_minor
    row = payment.order_id, amount_minor, payment.reference, status, is_done_by_hand
    await system.sql("payment", INSERT, *row)


async def test_it_finds_every_kind_of_disagreement_both_ways(fresh, gateway):
    async def at_stripe(order_id, *steps):
        payment = await authorized(gateway, replace(PAYMENT, order_id=order_id))
        for step in steps:
            await once(step, payment)
        return payment

    system, capture, refund = fresh.system, gateway.capture, gateway.refund
    await at_stripe("no row, held")
    await at_stripe("no row, charged", capture)
    await at_stripe("no row, refunded", capture, refund)
    await record(system, await at_stripe("twice", capture), "CHARGED")
    fresh.providers.expire_keys()
    await at_stripe("twice", capture)
    await record(system, await at_stripe("never captured"), "CHARGED")
    await record(system, await at_stripe("paid back", capture, refund), "CHARGED")
    await record(system, await at_stripe("still held"), "VOIDED")
    await record(system, await at_stripe("refund failed late", capture, refund), "REFUNDED")
    fresh.providers.stripe.settle_refund("refund failed late", succeeds=False)
    await record(system, await at_stripe("amount", capture), "CHARGED", amount_minor=1)
    await record(system, replace(PAYMENT, order_id="unknown", reference="pi_0"), "CHARGED")
    await record(system, await at_stripe("by hand", capture), "REFUNDED", is_done_by_hand=True)
    await record(system, await at_stripe("in flight", capture), "CAPTURING")
    await record(system, await at_stripe("refunded", capture, refund), "REFUNDED")
    await record(system, replace(PAYMENT, order_id="free", amount_minor=0), "CHARGED")
    [(ours,)] = await system.sql("payment", "SELECT id FROM saga_deployment")
    for order_id, deployment in (("no row, ours", ours), ("theirs", "another")):
        await at_stripe(order_id, capture)
        fresh.providers.stripe.intents(order_id)[0]["metadata"]["deployment"] = deployment
    for number in range(100):  # the breaches are on the second page
        await once(gateway.authorize, replace(PAYMENT, order_id=f"unconfirmed {number}"))

    counts = await reconcile(system.env, report := Report())
    assert sorted((breach.subject, breach.kind) for breach in report.breaches) == [
        ("amount", "wrong_amount"),
        ("never captured", "charge_missing"),
        ("no row, charged", "unrecorded_charge"),
        ("no row, held", "unrecorded_hold"),
        ("no row, ours", "unrecorded_charge"),
        ("paid back", "charge_missing"),
        ("refund failed late", "charged_but_cancelled"),
        ("still held", "leaked_hold"),
        ("twice", "unrecorded_charge"),
        ("unknown", "unknown_to_provider"),
    ]
    assert counts == {"payments": 114, "not_ours": 1, "done_by_hand": 1}


async def test_it_balances_refund_by_refund_and_reports_chargebacks(fresh, gateway):
    async def order(order_id, ours, paid):
        payment = await charged(gateway, replace(PAYMENT, order_id=order_id))
        await record(fresh.system, payment, "CHARGED")
        for refund_id, (amount_minor, phase) in ours.items():
            saga_id = f"{order_id}/refund/{refund_id}"
            ids = {"saga_id": saga_id, "order_id": order_id, "refund_id": refund_id}
            asked = RefundRequested(**ids, amount_minor=amount_minor, currency="USD")
            await fresh.system.sql(
                "payment", INSERT_REFUND, saga_id, phase, asked.model_dump_json()
            )
        for refund_id, amount_minor in paid.items():
            await refund_part(gateway, payment, refund_id, amount_minor)

    stripe, done = fresh.providers.stripe, (100, "DONE")
    await order("A", {"1": done, "2": done, "return only": (0, "DONE")}, {"1": 100, "2": 100})
    await order("A/refund/1", {"3": done}, {"3": 100})
    await order("under way", {"1": (100, "DOING"), "2": (100, "DOING")}, {"1": 100})
    await order("refused", {"1": (100, "REFUSED")}, {})
    await order("paid though refused", {"1": (100, "REFUSED")}, {"1": 100})
    await order("too much", {"1": done}, {"1": 101})
    await order("failed late", {"1": done}, {"1": 100})
    stripe.settle_refund("failed late", succeeds=False)
    await order("right in total", {"1": done, "2": done}, {"1": 100, "2": 100})
    stripe.refunds("right in total")[1]["metadata"]["refund_id"] = "1"
    for order_id in ("disputed", "lost", "won", "theirs"):
        await order(order_id, {"1": done}, {"1": 100})
        stripe.open_dispute(order_id)
    stripe.close_dispute("lost", is_won=False)
    stripe.close_dispute("won", is_won=True)
    stripe.intents("theirs")[0]["metadata"]["deployment"] = "another"

    await reconcile(fresh.system.env, report := Report())
    assert sorted((breach.subject, breach.kind) for breach in report.breaches) == [
        ("disputed", "chargeback"),
        ("failed late", "refund_missing"),
        ("lost", "chargeback"),
        ("paid though refused", "unrecorded_refund"),
        ("right in total", "refund_missing"),
        ("right in total", "wrong_refund"),
        ("too much", "wrong_refund"),
    ]


async def test_refunds_made_through_the_api_balance(checkout):
    order_id, order = await checkout.new_order()
    await checkout.run(order)
    checkout.providers.faults.script("refund", Fault.DROP_AFTER, order_id)
    for refund_id in ("R-1", "返品"):
        asked = {"refund_id": refund_id, "amount_minor": 100}
        assert (await checkout.system.client.refund(order_id, asked, 30))["saga"] == "COMPLETED"
    assert checkout.providers.ledger[order_id].refunds_by_id == {"R-1": [100], "返品": [100]}
    for kinds in ([], ["refund_missing"]):
        await reconcile(checkout.system.env, report := Report())
        assert [breach.kind for breach in report.breaches if breach.subject == order_id] == kinds
        checkout.providers.stripe.settle_refund(order_id, succeeds=False)


async def test_the_command_fails_on_a_charge_that_only_the_gateway_knows(fresh, gateway):
    await once(gateway.capture, await authorized(gateway))
    audit = await fresh.system.saga("audit", "--provider", "--json")
    report = json.loads(audit.out)
    assert (audit.code, audit.err, report["provider"]["payments"]) == (1, "", 1)
    assert [breach["kind"] for breach in report["breaches"]] == ["unrecorded_charge"]


async def test_the_sandbox_cannot_be_reconciled():
    audit = await saga("audit", "--provider", env={})
    assert audit.code == 2
    assert "needs a real gateway" in audit.err


@pytest.mark.slow
async def test_it_stays_clean_while_orders_flow_through_random_faults(infra, tmp_path):
    async with (
        StandIn(fault_rate=0.1, seed=1, timeout_s=1) as providers,
        deployed(infra, tmp_path, providers.env) as system,
    ):
        await system.run_all()
        checkout, sku = Checkout(system, providers), await system.stocked(1000)
        tokens = ["pm_card_visa"] * 3 + ["pm_card_declined", "pm_capture_fails"]

        async def shop(number):
            await asyncio.sleep(number / 50)
            await checkout.place(order := body(sku, payment_method=tokens[number % 5]))
            if number % 7 == 0:
                await system.client.request("order", "POST", f"/orders/{order['order_id']}/cancel")
            return await system.client.order(order["order_id"], wait_s=60)

        shopping = asyncio.gather(*map(shop, range(300)))
        while not shopping.done():
            await reconcile(system.env, report := Report())
            assert report.breaches == []
        for ended in await shopping:
            account = providers.ledger[ended["order_id"]]
            if ended["saga"] == "COMPLETED":
                checkout.assert_fulfilled_once(ended["order_id"])
            else:
                assert (ended["saga"], account.held, account.kept) == ("FAILED", 0, 0)
                assert not account.labels
        assert len(providers.faults.injected) == len(Fault)
        audit = await system.saga("audit", "--provider")
        assert (audit.code, audit.err) == (0, "")
