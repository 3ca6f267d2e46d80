"""Pays a refund of a completed order. Its row only follows the call; the charge's never changes."""

from typing import Any

from events.plan import refund
from events.refunds import RefundPaid, RefundRequested
from payment_svc import calls
from payment_svc.state import STALLED, STALLED_POLL_S
from saga_runtime import Fact, NotYet
from saga_runtime.protocol.base import Turn
from saga_runtime.protocol.part import Part, rule
from saga_runtime.protocol.rows import Progress


@refund.serves("payment")
class Repayments(Part[Progress]):
    holds, noun = "a payment", "refund"
    own_calls = {RefundPaid: calls.RefundPart}  # noqa: RUF012

    def own_fact[F: Fact](self, turn: Turn[Progress], kind: type[F], **fields: Any) -> F:
        if kind is RefundPaid:
            asked = request_in(turn.row)
            fields |= {"amount_minor": asked.amount_minor, "currency": asked.currency}
        return super().own_fact(turn, kind, **fields)

    @rule
    def wait(self, turn: Turn[Progress], answer: calls.UndoPending) -> None:
        turn.change(escalation=None)
        self.take_answer(turn, NotYet(answer.wait_s))

    @rule
    def escalate_stall(self, turn: Turn[Progress], answer: calls.Stalled) -> None:
        turn.change(escalation=f"{STALLED}: {answer.cause}")
        self.take_answer(turn, NotYet(STALLED_POLL_S))


def request_in(row: Progress) -> RefundRequested:
    assert row.facts
    return RefundRequested.model_validate_json(row.facts[RefundRequested.__name__])
