"""The checkout's additions to `saga trace` and `saga status`: money, stock and approvers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from checkout.money import money, totals_in_words
from events import Undo
from events.registry import EVENT_TYPES
from saga_ops.client import escape
from saga_ops.diagnosis.evidence import Addition, AwaitedRequest, Evidence, TraceHooks
from saga_ops.diagnosis.owing import Debt
from saga_ops.plans import Record
from shipping_svc.storage import AT_THE_WAREHOUSE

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
    "shipping": f"{AT_THE_WAREHOUSE} AS is_at_the_warehouse",
}


class Hooks(TraceHooks):
    columns = _COLUMNS
    may_wait = """(fulfilment = 'warehouse' AND status = 'CONFIRMED' AND unwinding IS NULL
        AND awaiting = '{shipping}') IS TRUE"""

    def key_facts(self, event_type: str, data: Mapping[str, Any]) -> Iterable[str] | None:
        return _key_facts(event_type, data) if event_type in EVENT_TYPES else None

    def describe(self, saga: Evidence) -> Addition:
        order, where = saga.own_row, _where_the_money_is(saga)
        amount = {name: order and order[name] for name in ("amount_minor", "currency")}
        headline = f"{money(*amount.values())} · " if order else ""
        words = _MONEY[where]
        return Addition(amount | {"money": where}, {"money": words}, f"{headline}{words}.")

    def at_stake(self, sagas: Sequence[Evidence]) -> Addition:
        minor, amounts = totals_in_words(saga.own_row for saga in sagas)
        holds = (saga.rows.get("inventory") for saga in sagas)
        units = sum(hold["units"] or 0 for hold in holds if hold and hold["status"] == "PENDING")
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

    def awaited_request(self, service: str, saga: Evidence) -> AwaitedRequest | None:
        if service == "shipping" and saga.rows[service]["is_at_the_warehouse"]:
            path = f"/shipments/{escape(saga.saga_id)}/dispatch"
            return AwaitedRequest("the warehouse has not packed it yet", path)
        return None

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


def lines_in_words(lines: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for line in lines[:_LINES_SHOWN]:
        yield f"{line['quantity']} × {line['sku']}"
    if more := lines[_LINES_SHOWN:]:
        yield f"{len(more):,} more"


def _key_facts(event_type: str, data: Mapping[str, Any]) -> Iterator[str]:
    yield from lines_in_words(data.get("items", []))
    if "amount_minor" in data:
        yield money(data["amount_minor"], data["currency"])
    if "ship_to" in data and data["ship_to"]["country"]:
        yield f"to {data['ship_to']['country']}"
    gives_cause = event_type == "OrderCancelled" or not issubclass(EVENT_TYPES[event_type], Undo)
    if "unwinding" in data and gives_cause:
        yield str(data["unwinding"]["reason"])
    if data.get("tracking_code"):
        yield str(data["tracking_code"])
