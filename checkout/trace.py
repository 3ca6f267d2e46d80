"""The checkout's additions to `saga trace` and `saga status`: money, stock and approvers."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from checkout.money import money
from events import Undo
from events.registry import EVENT_TYPES
from saga_ops.diagnosis.evidence import Addition, Evidence, TraceHooks
from saga_ops.diagnosis.owing import Debt
from saga_ops.plans import Record

_LINES_SHOWN = 3
_MONEY = {
    "none": "No money has moved",
    "held": "The amount is held on the card, and not charged",
    "unsettled": "Whether money has moved is not yet known",
    "charged": "The card is charged",
    "refunded": "The card was charged, and is refunded",
    "released": "The hold on the card is released, and nothing was charged",
}
_COLUMNS = {
    "order": "amount_minor, currency, approvers",
    "inventory": "(SELECT sum(value::bigint)::bigint FROM jsonb_each(cart)) AS units",
    "payment": "approved_by",
}


class Hooks(TraceHooks):
    columns = _COLUMNS

    def key_facts(self, event_type: str, data: Mapping[str, Any]) -> Iterable[str] | None:
        return _key_facts(event_type, data) if event_type in EVENT_TYPES else None

    def describe(self, saga: Evidence) -> Addition:
        order, where = saga.own_row, _where_the_money_is(saga)
        amount = {name: order and order[name] for name in ("amount_minor", "currency")}
        headline = f"{money(*amount.values())} · " if order else ""
        words = _MONEY[where]
        return Addition(amount | {"money": where}, {"money": words}, f"{headline}{words}.")

    def at_stake(self, sagas: Sequence[Evidence]) -> Addition:
        minor, units = Counter[str](), 0
        for saga in sagas:
            minor[saga.own_row["currency"]] += saga.own_row["amount_minor"]
            if (hold := saga.rows.get("inventory")) and hold["status"] == "PENDING":
                units += hold["units"]
        amounts = ", ".join(money(amount, currency) for currency, amount in sorted(minor.items()))
        words = f"{amounts}, and {units:,} units held"
        return Addition({"amount_minor": minor, "units_held": units}, {"at stake": words})

    def also_published(self, service: str, row: Record) -> Iterator[str]:
        if service == "payment":
            yield from (f"{approver}.OrderApproved" for approver in row["approved_by"])
            if row["status"].startswith("VOID") and row["failed_step"] == "payment":
                yield "PaymentCaptureFailed"

    def owed(self, saga: Evidence, by_the_plan: list[Debt]) -> list[Debt]:
        """The capture waits for each approver."""
        named = saga.own_row["approvers"] if saga.own_row else saga.opening.get("approvers")
        approvers = map(str, named) if isinstance(named, list) else ()
        silent = [name for name in approvers if f"{name}.OrderApproved" not in saga.steps]
        if silent and any(debt.event == "PaymentCaptured" for debt in by_the_plan):
            return [Debt(name, "OrderApproved", "OrderCreated") for name in silent]
        return by_the_plan

    def why_unsettled(self, service: str, row: Record) -> str | None:
        needs_customer = row["status"] == "REQUIRES_ACTION"
        return "the customer has not completed 3-D Secure" if needs_customer else None


def _where_the_money_is(saga: Evidence) -> str:
    steps, payment = saga.steps, saga.rows.get("payment")
    if saga.own_row and saga.own_row["amount_minor"] == 0:
        return "none"
    if "PaymentRefunded" in steps:
        return "refunded"
    if "PaymentCaptured" in steps or "OrderConfirmed" in steps:
        return "charged"
    if "PaymentVoided" in steps:
        return "released"
    may_be_capturing = "CourierBooked" in steps and "PaymentCaptureFailed" not in steps
    if payment["status"] in ("AUTHORIZING", "CAPTURING") if payment else may_be_capturing:
        return "unsettled"
    return "held" if "PaymentAuthorized" in steps else "none"


def _key_facts(event_type: str, data: Mapping[str, Any]) -> Iterator[str]:
    for line in data.get("items", [])[:_LINES_SHOWN]:
        yield f"{line['quantity']} × {line['sku']}"
    if more := data.get("items", [])[_LINES_SHOWN:]:
        yield f"{len(more):,} more"
    if "amount_minor" in data:
        yield money(data["amount_minor"], data["currency"])
    if "ship_to" in data:
        yield f"to {data['ship_to']['country']}"
    gives_cause = event_type == "OrderCancelled" or not issubclass(EVENT_TYPES[event_type], Undo)
    if "unwinding" in data and gives_cause:
        yield str(data["unwinding"]["reason"])
    if "tracking_code" in data:
        yield str(data["tracking_code"])
