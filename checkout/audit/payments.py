"""Holds one payment's row, with its refunds, against what Stripe shows for it."""

from collections import defaultdict
from typing import NamedTuple

from stripe import PaymentIntent

from events.refunds import RefundRequested
from payment_svc.state import UNDONE
from payment_svc.stripe_amounts import stripe_amount
from saga_ops.audit.checks import Findings
from saga_ops.plans import Record


class AtStripe(NamedTuple):
    """Amounts are in Stripe's units."""

    id: str
    order_id: str | None
    status: str
    currency: str
    amount: int
    received: int
    refunds: tuple[tuple[str | None, int], ...] = ()  # that were paid: our id for it, and amount

    @classmethod
    def of(cls, intent: PaymentIntent) -> AtStripe:
        order_id, currency = getattr(intent.metadata, "order_id", None), intent.currency.upper()
        return cls(
            intent.id, order_id, intent.status, currency, intent.amount, intent.amount_received
        )

    @property
    def refunded(self) -> int:
        return sum(amount for _, amount in self.refunds)

    @property
    def has_money(self) -> bool:
        return self.status == "requires_capture" or self.received > self.refunded

    def __str__(self) -> str:
        moved = f"{self.received:,} taken and {self.refunded:,} refunded"
        return f"{self.id} is {self.status}, with {moved}"


def check_payment(row: Record, intent: AtStripe | None) -> Findings:
    status, is_undone = row["status"], row["status"] in UNDONE
    if not intent:
        if row["reference"] or (status == "CHARGED" and row["amount_minor"]):
            yield "unknown_to_provider", f"the payment is {status}, but Stripe has no record of it"
        return
    owed = stripe_amount(row["amount_minor"], row["currency"]), row["currency"]
    found = f"the payment is {status}, but {intent}"
    unnamed = sum(amount for refund_id, amount in intent.refunds if not refund_id)
    if (intent.amount, intent.currency) != owed:
        asked = f"{intent.amount:,} {intent.currency}"
        yield "wrong_amount", f"{intent.id} is for {asked}, not {owed[0] or 0:,} {owed[1]}"
    elif status == "CHARGED" and intent.received - unnamed != intent.amount:
        yield "charge_missing", found
    elif is_undone and intent.has_money and not row["is_done_by_hand"]:
        yield "charged_but_cancelled" if intent.received else "leaked_hold", found
    yield from _check_refunds(row, intent)


def _check_refunds(row: Record, intent: AtStripe) -> Findings:
    """One by one, as a total would let a refund that was paid twice hide one that never was."""
    paid = defaultdict[str, list[int]](list)
    for refund_id, amount in intent.refunds:
        if refund_id:
            paid[refund_id].append(amount)
    for status, request in row["refunds"]:
        asked = RefundRequested.model_validate_json(request)
        owed = stripe_amount(asked.amount_minor, asked.currency)
        ours = f"the refund {asked.refund_id} is for {owed or 0:,}"
        if not (amounts := paid.pop(asked.refund_id, None)):
            if owed and status == "RefundPaid DONE":
                yield "refund_missing", f"{ours}, and Stripe has not paid it from {intent.id}"
        elif amounts != [owed]:
            yield "wrong_refund", f"{ours}, but Stripe paid {_listed(amounts)} from {intent.id}"
    for refund_id, amounts in paid.items():
        found = f"Stripe paid {_listed(amounts)} from {intent.id} for the refund {refund_id}"
        yield "unrecorded_refund", f"{found}, which we do not show as paid"


def _listed(amounts: list[int]) -> str:
    return " and ".join(f"{amount:,}" for amount in amounts)
