"""The verifier passes the product, and catches bugs planted in a copy of its source."""

import shutil
from pathlib import Path

import pytest

from tests.support.system import saga

ROOT = Path(__file__).parents[2]

# name: (file, the right code, the bug, what the verifier must say)
BUGS = {
    "no refund of a late capture": (
        "saga_runtime/protocol/stepping.py",
        "                self._watch_hold(turn)\n        self.advance(turn)",
        "                self._watch_hold(turn)\n"
        "        if not (is_called_off and leg.is_pivot):\n"
        "            self.advance(turn)",
        "payment refuses every action of an operator, though it says: money is held past",
    ),
    "dispatch on CourierBooked": (
        "saga_runtime/protocol/listening.py",
        "        return self._needs[leg]\n",
        "        if leg.name == 'ShipmentDispatched':\n"
        "            self._needs[leg] = ()\n"
        "        return self._needs[leg]\n",
        "BuyLabel, an irreversible step, before the pivot",
    ),
    "a hold released on its own deadline": (
        "saga_runtime/protocol/part.py",
        "            turn.change(escalation=overdue)\n",
        "            turn.change(unwinding=self._given_up(turn))\n            self.advance(turn)\n",
        "the saga is being undone, though nothing has gone wrong",
    ),
    "no marker for an early undo": (
        "inventory_svc/rules.py",
        "            turn.change(unwinding=None)",
        "            turn.change(unwinding=None, status=Status.NEW)",
        "inventory",
    ),
    "a repeated decision dropped as a duplicate": (
        "saga_runtime/protocol/owner.py",
        "attempt=row.repeats, unwinding",
        "unwinding",
        "order publishes OrderCancelled twice",
    ),
    "FAILED before every participant has closed": (
        "saga_runtime/protocol/owner.py",
        "if not row.awaiting and row.status",
        "if (not row.awaiting or row.unwinding) and row.status",
        "saga is FAILED",
    ),
    "a cancelled order confirmed by a late capture": (
        "saga_runtime/protocol/owner.py",
        "        if row.status is Status.PENDING:\n            # With",
        "        if row.status is Status.CANCELLED:\n"
        "            turn.change(status=Status.CONFIRMED)\n"
        "        elif row.status is Status.PENDING:\n"
        "            # With",
        "goes from CANCELLED to CONFIRMED",
    ),
    "the last unit oversold": (
        "inventory_svc/rules.py",
        "units > stock.available(sku)",
        "units > stock.available(sku) + 1",
        "inventory takes 3 of SKU-77 with 2 available",
    ),
    "the last unit refused": (
        "inventory_svc/rules.py",
        "units > stock.available(sku)",
        "units >= stock.available(sku)",
        "stock is refused with 3 of SKU-77 and 5 of SKU-78 available",
    ),
    "a release that keeps the units": (
        "inventory_svc/rules.py",
        "    put_back(hold.cart)\n",
        "",
        "inventory has not undone its units",
    ),
    "a hold with no deadline": (
        "saga_runtime/protocol/stepping.py",
        "            if not leg.is_after_pivot:\n                self._watch_hold",
        "            if False:\n                self._watch_hold",
        "inventory holds its units with no deadline",
    ),
    "a hold with no undo": (
        "shipping_svc/calls.py",
        "role, ends = Role.UNDO, Book",
        "pass",
        "shipping calls Book, a hold with no undo",
    ),
    "an event that nobody publishes": (
        "saga_runtime/protocol/part.py",
        "for k in (s.fact, s.refused,",
        "for k in (s.refused,",
        "payment waits for CourierBooked, which nobody publishes",
    ),
    "closing while an authorization is unsettled": (
        "saga_runtime/protocol/stepping.py",
        "if phase is Phase.DOING and leg.step.signal:",
        "if phase is Phase.DOING and not leg.previous:",
        "is unsettled",
    ),
    "a repeated verdict left unanswered": (
        "saga_runtime/protocol/part.py",
        "if is_asked and not turn.row.unwinding",
        "if False and not turn.row.unwinding",
        "is lost",
    ),
    "a second capture on a duplicate": (
        "payment_svc/rules.py",
        "            turn.change(**{flag: True})\n",
        "            turn.change(**{flag: True})\n"
        "            if turn.row.status is Status.CHARGED:\n"
        "                turn.effects.append(calls.Capture())\n",
        "would now have an effect in payment",
    ),
    "an order that is never confirmed": (
        "saga_runtime/protocol/owner.py",
        "if not row.unwinding and all(",
        "if False and all(",
        "nothing has gone wrong, but the saga stalls",
    ),
    "100 times the amount": (
        "payment_svc/rules.py",
        "amount_minor=fact.amount_minor,",
        "amount_minor=fact.amount_minor * 100,",
        "payment calls Authorize with amount_minor 360000, but the order's is 3600",
    ),
    "one unit whatever the quantity": (
        "inventory_svc/rules.py",
        "cart=fact.cart",
        "cart=dict.fromkeys(fact.cart, 1)",
        "inventory takes 1 of SKU-77 and 1 of SKU-78, for an order of 3 of SKU-77 and 5 of SKU-78",
    ),
    "the courier's refusal and release ignored": (
        "saga_runtime/protocol/stepping.py",
        "            turn.has_setback = True\n",
        "            if type(closing).__name__.startswith('Courier'):\n"
        "                return\n"
        "            turn.has_setback = True\n",
        "the saga stalls, and only a deadline would move it on",
    ),
    "a refused refund retried under the same key": (
        "payment_svc/rules.py",
        "        return super().call(row, kind)",
        "        return calls.Refund() if kind is PaymentRefunded else super().call(row, kind)",
        "payment retries Refund under the key that was refused",
    ),
    "marking done always raises": (
        "saga_runtime/protocol/resolving.py",
        "        fields = dict(request.fields)\n",
        "        fields = 1 / 0\n",
        "raises on an operator's MarkDone: ZeroDivisionError",
    ),
    "an operator's action that is always refused": (
        "saga_runtime/protocol/resolving.py",
        "if phase is Phase.FAILED and can_go_back:",
        "if False:",
        "shipping refuses an operator's Abandon",
    ),
    "a corrected address that is not rebooked": (
        "shipping_svc/rules.py",
        "if is_refused and turn.row.is_readdressed:",
        "if is_refused and address:\n"
        "            self.start(turn, turn.route.finishing[self.service])\n"
        "        elif False:",
        "shipping calls BuyLabel with no booking for the corrected address",
    ),
    "a corrected address that is always refused": (
        "shipping_svc/rules.py",
        "if is_refused and turn.row.is_readdressed:",
        "if False:",
        "shipping never accepts an operator's Retry(fields={'ship_to'",
    ),
    "a deadline of 31 years": (
        "saga_runtime/protocol/owner.py",
        "return timeout_s - age_s",
        "return 10**9",
        "order waits 11,574 days",
    ),
    "a time-out that is not the order's": (
        "saga_runtime/protocol/owner.py",
        "return timeout_s - age_s",
        "return 600",
        "the saga times out after 600 s, not its 900 s",
    ),
    "a rebooking under the first booking's key": (
        "shipping_svc/rules.py",
        "calls.Book(turn.row.label_attempt)",
        "calls.Book()",
        "shipping calls Book on new terms under its old key",
    ),
    "a sale that takes no stock": (
        "inventory_svc/rules.py",
        "stock.use_up(hold.cart)",
        "stock.give_back(hold.cart)",
        "confirmed, but its stock is neither held nor sold",
    ),
    "a silent participant that is never escalated": (
        "saga_runtime/protocol/owner.py",
        "if turn.row.repeats > _REPEATS_BEFORE_ESCALATING and",
        "if False and",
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
    done = await saga(
        "verify", "--effort=0", *extra, env={"PYTHONPATH": f"{folder}:{ROOT}"}, cwd=folder
    )
    assert done.code == 1, done.out + done.err
    return done.out


@pytest.mark.parametrize("bug", BUGS)
async def test_a_planted_bug_is_caught(tmp_path, bug):
    *planted, message = BUGS[bug]
    assert message in await verify_with_bug(tmp_path, *planted)


async def test_the_path_shown_is_the_shortest(tmp_path):
    said = await verify_with_bug(tmp_path, *BUGS["a hold with no deadline"][:3])
    steps = [" ".join(line.split()) for line in said.splitlines() if " A " in line]
    assert steps == [
        "1 A order request Place OrderCreated",
        "2 A inventory OrderCreated StockReserved",
    ]


async def test_a_capture_that_does_not_wait_for_an_approver_is_caught(tmp_path):
    planted = (
        "payment_svc/rules.py",
        "not (leg.is_pivot and",
        "not (False and",
        "examples.fraud_check",
    )
    assert "without every approval" in await verify_with_bug(tmp_path, *planted)


async def test_an_email_before_the_verdict_is_caught(tmp_path):
    file = "examples/notification_svc/rules.py"
    planted = (file, "if notice.email and notice.verdict else", "if notice.email else")
    said = await verify_with_bug(tmp_path, *planted, "examples.notification_svc")
    assert "SendEmail, an irreversible step, before the pivot" in said
