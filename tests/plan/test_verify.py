"""The verifier passes the product, and catches bugs planted in a copy of its source."""

import shutil
from pathlib import Path

import pytest

from tests.support.system import saga

ROOT = Path(__file__).parents[2]

# name: (file, the right code, the bug, what the verifier must say)
BUGS = {
    "no refund of a late capture": (
        "payment_svc/rules.py",
        "if payment.unwinding:  # the order was cancelled while",
        "if False:  #",
        "the saga stalls",
    ),
    "dispatch on CourierBooked": (
        "shipping_svc/rules.py",
        "    event: OrderConfirmed, shipment",
        "    event: OrderConfirmed | CourierBooked, shipment",
        "BuyLabel, an irreversible step, before the pivot",
    ),
    "a hold released on its own deadline": (
        "inventory_svc/rules.py",
        'replace(hold, escalation="stock is held past the order\'s deadline"))',
        "replace(hold, status=Status.RELEASED), adjust=give_back(hold.cart))",
        "the saga stalls",
    ),
    "no marker for an early undo": (
        "inventory_svc/rules.py",
        "hold = replace(hold, status=Status.SKIPPED)",
        "pass",
        "inventory",
    ),
    "a repeated decision dropped as a duplicate": (
        "order_svc/rules.py",
        "attempt=order.repeats, unwinding",
        "unwinding",
        "the saga never ends",
    ),
    "FAILED before every participant has closed": (
        "order_svc/rules.py",
        "if order.awaiting or order.status is Status.PENDING:",
        "if order.status is Status.PENDING or (order.awaiting and not order.unwinding):",
        "saga is FAILED",
    ),
    "a cancelled order confirmed by a late capture": (
        "order_svc/rules.py",
        "if _known(order).status is not Status.PENDING or order.unwinding:",
        "if _known(order).status is Status.CONFIRMED:",
        "goes from CANCELLED to CONFIRMED",
    ),
    "the last unit oversold": (
        "inventory_svc/rules.py",
        "if units > stock.get(sku, 0)",
        "if units > stock.get(sku, 0) + 1",
        "inventory takes 3 of SKU-77 with 2 available",
    ),
    "the last unit refused": (
        "inventory_svc/rules.py",
        "if units > stock.get(sku, 0)",
        "if units >= stock.get(sku, 0)",
        "stock is refused with 3 of SKU-77 and 5 of SKU-78 available",
    ),
    "a release that keeps the units": (
        "inventory_svc/rules.py",
        "_undone(hold), adjust=give_back(hold.cart))",
        "_undone(hold))",
        "inventory has not undone its units",
    ),
    "a hold with no deadline": (
        "inventory_svc/rules.py",
        "deadline_s=overdue_after_s(event.timeout_s),",
        "",
        "inventory holds its units with no deadline",
    ),
    "a hold with no undo": (
        "shipping_svc/calls.py",
        "role, ends = Role.UNDO, Book",
        "pass",
        "shipping calls Book, a hold with no undo",
    ),
    "an event that nobody publishes": (
        "shipping_svc/rules.py",
        "Decision[Shipment, CourierBooked | Release | BuyLabel]",
        "Decision[Shipment, Release | BuyLabel]",
        "payment waits for CourierBooked, which nobody publishes",
    ),
    "closing while an authorization is unsettled": (
        "payment_svc/rules.py",
        "        case Status.NEW:",
        "        case Status.NEW | Status.AUTHORIZING:",
        "while Authorize is unsettled",
    ),
    "a repeated verdict left unanswered": (
        "inventory_svc/rules.py",
        "    if event.wants_answer:\n        return Decision(hold, StockCommitted",
        "    if False:\n        return Decision(hold, StockCommitted",
        "StockCommitted is lost",
    ),
    "a second capture on a duplicate": (
        "payment_svc/rules.py",
        "    if payment.status is not Status.AUTHORIZED:\n        return Decision(payment)\n",
        "    if payment.status is Status.CHARGED:\n        return Decision(payment, Capture())\n",
        "a duplicate of CourierBooked would now have an effect",
    ),
    "an order that is never confirmed": (
        "order_svc/rules.py",
        "if _known(order).status is not Status.PENDING or order.unwinding:",
        "if True:",
        "nothing has gone wrong, but the saga stalls",
    ),
    "100 times the amount": (
        "payment_svc/rules.py",
        "amount_minor=event.amount_minor,",
        "amount_minor=event.amount_minor * 100,",
        "payment calls Authorize with amount_minor 360000, but the order's is 3600",
    ),
    "one unit whatever the quantity": (
        "inventory_svc/rules.py",
        "    cart = event.cart\n",
        "    cart = dict.fromkeys(event.cart, 1)\n",
        "inventory takes 1 of SKU-77 and 1 of SKU-78, for an order of 3 of SKU-77 and 5 of SKU-78",
    ),
    "the courier's refusal and release ignored": (
        "payment_svc/rules.py",
        "event: CourierUnavailable | CourierReleased | OrderCancelled",
        "event: OrderCancelled",
        "the saga stalls, and only a deadline would move it on",
    ),
    "a refused refund retried under the same key": (
        "payment_svc/rules.py",
        "Refund(payment.undo_attempt))",
        "Refund())",
        "payment retries Refund under the key that was refused",
    ),
    "an operator's action that raises": (
        "payment_svc/rules.py",
        "    if payment.status not in UNDO_FAILED:\n",
        "    if 1 / 0:\n",
        "payment's rule mark_undone raises ZeroDivisionError",
    ),
    "a corrected address that is not rebooked": (
        "shipping_svc/rules.py",
        "if shipment.is_readdressed:",
        "if False:",
        "shipping calls BuyLabel with no booking for the corrected address",
    ),
    "a deadline of 31 years": (
        "order_svc/rules.py",
        "deadline_s=created.timeout_s",
        "deadline_s=10**9",
        "order waits 11,574 days",
    ),
    "a time-out that is not the order's": (
        "order_svc/rules.py",
        "deadline_s=created.timeout_s",
        "deadline_s=600",
        "the saga times out after 600 s, not its 900 s",
    ),
    "a rebooking under the first booking's key": (
        "shipping_svc/rules.py",
        "Book(shipment.label_attempt)",
        "Book()",
        "shipping calls Book on new terms under its old key",
    ),
    "a sale that takes no stock": (
        "inventory_svc/rules.py",
        "adjust=use_up(hold.cart)",
        "adjust=give_back(hold.cart)",
        "confirmed, but its stock is neither held nor sold",
    ),
    "a silent participant that is never escalated": (
        "order_svc/rules.py",
        "if order.repeats > _REPEATS_BEFORE_ESCALATING:",
        "if False:",
        "order goes on trying, and never tells an operator",
    ),
    "a field that cannot be read back": (
        "inventory_svc/state.py",
        "cart: Mapping[str, int]",
        "cart: Mapping[str, str]",
        "inventory cannot store this and read it back",
    ),
}


@pytest.mark.parametrize(
    "extra",
    [[], pytest.param(["examples.notification_svc"], marks=pytest.mark.slow)],
    ids=["alone", "a listener"],
)
async def test_the_product_passes(extra):
    done = await saga("verify", *extra, env={})
    assert done.code == 0, done.out + done.err
    assert "Bounds:" in done.out
    assert "Not checked, as nobody here publishes the event: order's rule for Order" in done.out


async def verify_with_bug(folder, file, right, wrong, *extra):
    package = file.partition("/")[0]
    shutil.copytree(ROOT / package, folder / package)
    source = (folder / file).read_text()
    assert source.count(right) == 1
    (folder / file).write_text(source.replace(right, wrong))
    done = await saga("verify", *extra, env={"PYTHONPATH": str(ROOT)}, cwd=folder)
    assert done.code == 1, done.out + done.err
    return done.out


@pytest.mark.parametrize("bug", BUGS)
async def test_a_planted_bug_is_caught(tmp_path, bug):
    *planted, message = BUGS[bug]
    assert message in await verify_with_bug(tmp_path, *planted)


@pytest.mark.slow
async def test_an_operators_action_that_is_always_refused_is_caught(tmp_path):
    guard = "if shipment.status is not Status.DISPATCH_FAILED:  # so no"
    said = await verify_with_bug(tmp_path, "shipping_svc/rules.py", guard, "if True:  #")
    assert "shipping's rule abandon is never reached by Abandon" in said


async def test_the_path_shown_is_the_shortest(tmp_path):
    said = await verify_with_bug(tmp_path, *BUGS["a hold with no deadline"][:3])
    steps = [" ".join(line.split()) for line in said.splitlines() if " A " in line]
    assert steps == [
        "1 A order request Place OrderCreated",
        "2 A inventory OrderCreated StockReserved",
    ]


async def test_a_capture_that_does_not_wait_for_an_approver_is_caught(tmp_path):
    planted = ("payment_svc/rules.py", " and is_approved:", ":", "examples.fraud_check")
    assert "without every approval" in await verify_with_bug(tmp_path, *planted)


async def test_an_email_before_the_verdict_is_caught(tmp_path):
    file = "examples/notification_svc/rules.py"
    planted = (file, "if notice.email and notice.verdict else", "if notice.email else")
    said = await verify_with_bug(tmp_path, *planted, "examples.notification_svc")
    assert "SendEmail, an irreversible step, before the pivot" in said
