"""The guarantees, as checks on rows. Each yields (kind of breach, what was found)."""

from collections.abc import Iterator

from checkout.audit.snapshot import OrderFacts, Record
from checkout.money import money
from payment_svc import state as payment_state
from shipping_svc import state as shipping

Findings = Iterator[tuple[str, str]]

# For each participant, the statuses in which it has done its part, ...
_DONE = {"inventory": {"RESERVED"}, "payment": {"CHARGED"}, "shipping": {"DISPATCHED"}}
# ... in which it has closed with nothing held or kept, ...
_UNDONE = {
    "inventory": {"RELEASED", "RESTOCKED", "REFUSED", "SKIPPED"},
    "payment": set[str](payment_state.UNDONE),
    "shipping": set[str](shipping.UNDONE),
}
# ... which only a confirmation can lead to, ...
_AFTER_CONFIRMATION = {
    "inventory": {"RESERVED", "RESTOCKED"},
    "payment": set[str](),
    "shipping": set[str](shipping.CONFIRMED),
}
# ... and from which a confirmed order can still go on.
_READY = {"inventory": {"PENDING"}, "payment": {"CHARGED"}, "shipping": {"BOOKED"}}

_NOT_STARTED = ("NEW", "SKIPPED")
MONEY_TAKEN = frozenset({"CHARGED", "REFUNDING", "REFUND_FAILED"})


def check_order(facts: OrderFacts) -> Findings:
    for participant in _DONE:
        row = getattr(facts, participant)
        yield from _check_participant(facts, participant, row["status"] if row else "NEW")
    if order := facts.before:
        yield from _check_verdict(order, facts.after)
        yield from _check_terms(order, facts.inventory, facts.payment)


def check_stock(stock: Record) -> Findings:
    supplied, sold, held = stock["supplied"], stock["sold"], stock["held"]
    if sold + held > supplied or stock["reserved"] > stock["on_hand"]:
        yield "oversold", f"{sold:,} sold and {held:,} held, of {supplied:,} supplied"
    if stock["reserved"] != held:
        yield "leaked_hold", f"{stock['reserved']:,} reserved, but orders hold {held:,}"
    if stock["on_hand"] != supplied - sold:
        found = f"{stock['on_hand']:,} on hand, but {supplied:,} supplied and {sold:,} sold"
        yield "stock_unbalanced", found


def _check_participant(facts: OrderFacts, name: str, status: str) -> Findings:
    order, later = facts.before, facts.after
    if not later:
        if status != "NEW" and status not in _UNDONE[name]:
            yield "unknown_order", f"{name} is {status}, but there is no such order"
        return
    if status in _AFTER_CONFIRMATION[name] and later["status"] != "CONFIRMED":
        yield "fulfilled_unconfirmed", f"{name} is {status}, but the order is {later['status']}"
        return
    if not order:  # placed while the audit was starting
        return
    has_closed = order["saga"] != "RUNNING" or name not in order["awaiting"]
    if later["is_abandoned"] and not order["is_abandoned"]:
        return  # abandoned just now, so each participant may be on either side of that
    if order["status"] == "CONFIRMED" and not order["is_abandoned"]:
        allowed = _DONE[name] if has_closed else _READY[name] | _AFTER_CONFIRMATION[name]
        if status not in allowed:
            yield "confirmed_unfulfilled", f"the order is CONFIRMED, but {name} is {status}"
    elif has_closed and status not in _UNDONE[name]:
        is_charged = name == "payment" and status in MONEY_TAKEN
        kind = "charged_but_cancelled" if is_charged else "leaked_hold"
        verdict = "abandoned" if order["is_abandoned"] else order["status"]
        yield kind, f"the order is {verdict}, but {name} is {status}"


def _check_verdict(order: Record, later: Record) -> Findings:
    status, saga = order["status"], order["saga"]
    if status != "PENDING" and later and later["status"] != status:
        yield "verdict_changed", f"the order went from {status} to {later['status']}"
    if saga == "RUNNING" and not order["has_deadline"]:
        yield "stuck", "the saga is running with no deadline"
    if saga != "RUNNING" and status != ("CANCELLED" if saga == "FAILED" else "CONFIRMED"):
        yield "verdict_changed", f"the saga is {saga}, but the order is {status}"


def _check_terms(order: Record, hold: Record, payment: Record) -> Findings:
    if hold and hold["status"] not in _NOT_STARTED and hold["cart"] != order["cart"]:
        yield "wrong_cart", "the reservation is not for the order's lines"
    if payment and payment["status"] not in _NOT_STARTED:
        paid, owed = [(row["amount_minor"], row["currency"]) for row in (payment, order)]
        if paid != owed:
            yield "wrong_amount", f"the payment is {money(*paid)}, the order {money(*owed)}"
