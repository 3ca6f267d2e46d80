"""Races between a saga's steps, its deadline and a cancellation, and clocks that disagree."""

import asyncio
import subprocess
import time
from email.utils import parsedate_to_datetime

import pytest

from checkout import SERVICES
from saga_cli.standin import Account, Fault
from saga_lab.stack.prerequisites import find_faketime
from saga_ops.trace.story import trace_order
from tests.faults.saga_paths import (
    assert_each_path_had_one_effect,
    bring_deadline_forward,
    held_back,
    on_the_stand_in,
    take_every_path,
)
from tests.providers.checkout import REFUNDED, happens
from tests.support.orders import body
from tests.support.system import until


@pytest.fixture(scope="module")
async def checkout(infra, tmp_path_factory):
    async with on_the_stand_in(infra, tmp_path_factory.mktemp("saga")) as shared:
        await shared.system.run_all()
        yield shared


async def test_the_capture_succeeds_just_before_at_and_just_after_the_deadline(checkout):
    system, captures = checkout.system, {}
    for _ in range(22):
        order_id, order = await checkout.new_order()
        captures[order_id] = checkout.providers.faults.script("capture", Fault.SLOW, order_id)
        await checkout.place(order)
    await asyncio.gather(*(happens(capture.reached) for capture in captures.values()))
    before, *racing, after = captures

    captures[before].release()
    await checkout.payment(before, "CHARGED")

    async def is_published():
        return "PaymentCaptured" in await system.event_types(before)

    await until(is_published)
    await bring_deadline_forward(checkout, list(captures), in_s=0.5)
    for order_id in racing:  # from before the deadline until well after it is noticed
        captures[order_id].release()
        await asyncio.sleep(0.1)
    await system.reaches("order", after, "CANCELLED")
    captures[after].release()

    endings = {order_id: (await checkout.ending(order_id))["saga"] for order_id in captures}
    assert (endings[before], endings[after]) == ("COMPLETED", "FAILED")
    for order_id, ending in endings.items():
        if ending == "COMPLETED":
            checkout.assert_fulfilled_once(order_id)
        else:
            assert checkout.providers.ledger[order_id] == REFUNDED
    await system.settled()


async def test_cancel_while_the_order_service_has_not_yet_read_of_the_charge(checkout):
    system, (order_id, order) = checkout.system, await checkout.new_order()
    refund = checkout.providers.faults.script("refund", Fault.SLOW, order_id)
    async with held_back(checkout, order, "payment", "PaymentCaptured"):
        assert (await system.client.cancel(order_id))["status"] == "CANCELLED"
        await happens(refund.reached)

    only_the_refund_is_left = """
        SELECT FROM orders JOIN saga_step_log ON saga_id = order_id AND step = 'PaymentCaptured'
        WHERE order_id = $1 AND awaiting <@ '{payment}'"""
    await until(lambda: system.sql("order", only_the_refund_is_left, order_id))
    waiting = await system.client.order(order_id)
    assert (waiting["status"], waiting["saga"]) == ("CANCELLED", "RUNNING")
    assert checkout.providers.ledger[order_id].kept == 7000

    refund.release()
    ended = await checkout.ending(order_id)
    assert (ended["saga"], ended["compensations_run"][-1]) == ("FAILED", "payment_refunded")
    assert checkout.providers.ledger[order_id] == REFUNDED


@pytest.mark.parametrize(
    "unheard",
    [("payment", "PaymentDeclined"), ("inventory", "StockReleased")],
    ids=["the cancellation releases", "the failure releases"],
)
async def test_a_payment_failure_and_a_cancellation_for_one_order(checkout, unheard):
    system = checkout.system
    sku = await system.stocked(10)
    order_id = (order := body(sku, 2, payment_method="pm_card_declined"))["order_id"]
    # A second release would come out of this order's hold, and so trip no constraint.
    async with held_back(checkout, body(sku, 3), "inventory", "StockReserved"):
        async with held_back(checkout, order, *unheard):
            await system.client.cancel(order_id)
            await system.reaches("inventory", order_id, "RELEASED")
        ended = await checkout.ending(order_id)
        await system.caught_up("inventory")
        assert (await system.client.stock(sku))["reserved"] == 3

    assert sorted(ended["compensations_run"]) == ["order_cancelled", "stock_released"]
    events = (await trace_order(system.env, order_id)).events
    told = [event.type for event in events if not event.data["attempt"]]
    once = ("PaymentDeclined", "OrderCancelled", "StockReleased")
    assert [told.count(name) for name in once] == [1, 1, 1]
    assert checkout.providers.ledger[order_id] == Account()
    await system.settled()


def clock_off_by(offset_s):
    """The variables with which `faketime` moves a program's wall clock."""
    command = [find_faketime(), "-m", "--exclude-monotonic", "-f", f"{offset_s:+}", "/usr/bin/env"]
    lines = subprocess.check_output(command, env={}, text=True).splitlines()
    env = dict(line.split("=", 1) for line in lines)
    env.pop("FAKETIME_SHARED", None)  # it names memory that is gone by now
    return env


@pytest.mark.slow
@pytest.mark.parametrize("offset_s", [600, -600])
async def test_one_services_clock_is_ten_minutes_off(infra, tmp_path, offset_s):
    """Here every one is, and each the other way from the service before it."""
    offsets_s = dict(zip(SERVICES, [offset_s, -offset_s] * 2, strict=True))
    async with on_the_stand_in(infra, tmp_path) as checkout:
        system = checkout.system
        await asyncio.gather(
            *(system.fleet.run(name, env=clock_off_by(by_s)) for name, by_s in offsets_s.items())
        )
        for name, by_s in offsets_s.items():
            date = (await system.client.request(name, "GET", "/healthz")).headers["Date"]
            assert parsedate_to_datetime(date).timestamp() - time.time() == pytest.approx(by_s, 0.1)

        await take_every_path(checkout)
        await assert_each_path_had_one_effect(checkout)
        times = [event.time for event in (await trace_order(system.env, "completes")).events]
        assert len(times) >= 8
        assert all(abs(at.timestamp() - time.time()) < 300 for at in times)
