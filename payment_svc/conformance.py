"""The tests that any payment gateway must pass."""

import asyncio
import time
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

from payment_svc import calls
from payment_svc.choosing import open_gateway
from payment_svc.state import Payment
from saga_runtime.decision import Call
from saga_runtime.providers.conformance import Conformance, Manner, check, require

_NOT_FINAL = (calls.AuthorizationPending, calls.IntentAbandoned, calls.UndoPending, calls.Stalled)
_LONGEST_WAIT_S = 0.1
# Ids that an adapter might cut short, or send as ASCII, and so take for one.
_LONG_REFUND_IDS = [f"{'返' * 100}{last}" for last in "品金"]


class Books(NamedTuple):
    """What the provider itself shows for one order, in minor units. None if it cannot say."""

    held: int | None
    captured: int | None
    refunded: int | None


class GatewayConformance(Conformance):
    """Subclass it as `Test...`, with `provider`, the cards and `books`, and run pytest."""

    card: ClassVar[str]  # it must work for several orders, and need no 3-D Secure
    declined_card: ClassVar[str]
    amount_minor: ClassVar[int] = 6000
    currency: ClassVar[str] = "USD"

    _service, _open = "payment", staticmethod(open_gateway)

    async def books(self, order_id: str) -> Books:
        """Ask the provider, not the adapter, and add up every payment that names the order."""
        raise NotImplementedError("a conformance test needs a `books` method")

    @check
    async def test_money_is_held_and_then_taken_or_given_back(self) -> None:
        await self._every_path("once")

    @check
    async def test_a_call_that_is_made_again_acts_once(self) -> None:
        await self._every_path("again")

    @check
    async def test_a_call_that_replicas_make_at_once_acts_once(self) -> None:
        await self._every_path("at once")

    @check
    async def test_a_declined_card_holds_nothing(self) -> None:
        payment = self._new_payment(self.declined_card)
        payment, answer = await self._authorize(payment, "again")
        require(type(answer) is calls.Declined, f"authorize gave {answer} for a declined card")
        if payment.reference not in (None, answer.reference):
            await self._do("void", payment, calls.Void(), calls.Undone)
        await self._books_show(payment)

    @check
    async def test_a_refund_of_more_than_was_paid_is_refused(self) -> None:
        payment = await self._charged("once")
        await self._refund_part(payment, "over", self.amount_minor * 2, "again", calls.UndoRefused)
        await self._books_show(payment, captured=self.amount_minor)

    @check
    async def test_an_outage_is_neither_a_refusal_nor_a_success(self) -> None:
        held, charged = await self._held("once"), await self._charged("once")
        subjects: dict[str, Payment | calls.PartialRefund] = {
            "authorize": self._new_payment(self.card),
            "capture": held,
            "void": held,
            "refund": charged,
            "refund_part": _part_of(charged, "R-1", self.amount_minor),
        }
        for method, subject in subjects.items():
            answer = await self._ask_in_outage(method, subject, f"{subject.order_id}/{method}#0")
            is_unknown = answer is None or isinstance(answer, _NOT_FINAL)
            require(is_unknown, f"{method} gave {answer} in an outage, and should raise")

    async def _every_path(self, manner: Manner) -> None:
        whole, part = self.amount_minor, self.amount_minor // 3
        voided = await self._held(manner)
        await self._do("void", voided, calls.Void(), calls.Undone, manner)
        await self._books_show(voided)

        refunded = await self._charged(manner)
        await self._do("refund", refunded, calls.Refund(), calls.Undone, manner)
        await self._books_show(refunded, captured=whole, refunded=whole)

        # A refund's id is unique only within its order.
        for payment in (await self._charged(manner), await self._charged(manner)):
            for count, refund_id in enumerate(_LONG_REFUND_IDS, 1):
                await self._refund_part(payment, refund_id, part, manner)
                await self._books_show(payment, captured=whole, refunded=part * count)
        await self._refund_part(payment, "the rest", whole - 2 * part, manner)
        await self._books_show(payment, captured=whole, refunded=whole)

    def _new_payment(self, card: str) -> Payment:
        return Payment(
            order_id=self._new_order_id(),
            amount_minor=self.amount_minor,
            currency=self.currency,
            payment_method=card,
        )

    async def _held(self, manner: Manner) -> Payment:
        payment, answer = await self._authorize(self._new_payment(self.card), manner)
        require(type(answer) is calls.Authorized, f"authorize gave {answer} for a good card")
        payment = replace(payment, reference=payment.reference or answer.reference)
        require(payment.reference, "authorize gave no reference")
        await self._books_show(payment, held=self.amount_minor)
        return payment

    async def _charged(self, manner: Manner) -> Payment:
        payment = await self._held(manner)
        await self._do("capture", payment, calls.Capture(), calls.Captured, manner)
        await self._books_show(payment, captured=self.amount_minor)
        return payment

    async def _authorize(self, payment: Payment, manner: Manner) -> tuple[Payment, Any]:
        """As the rules do, it stores the first pending reference, and asks on under a new key."""
        give_up_at = time.monotonic() + self.patience_s
        while True:
            key = calls.Authorize(payment.authorize_attempt).key(payment.order_id)
            *_, answer = answers = await self._ask("authorize", payment, key, manner)
            if not isinstance(answer, _NOT_FINAL):
                _require_one_kind("authorize", answers, type(answer))
                return payment, answer
            if isinstance(answer, calls.AuthorizationPending):
                reference, secret = payment.reference or answer.reference, answer.client_secret
                payment = replace(payment, reference=reference, client_secret=secret)
            elif isinstance(answer, calls.IntentAbandoned):
                replaced = payment.replaced_intents + 1
                payment = replace(payment, reference=None, replaced_intents=replaced)
            await _wait("authorize", answer, give_up_at)

    async def _refund_part(
        self,
        payment: Payment,
        refund_id: str,
        amount_minor: int,
        manner: Manner,
        due: type = calls.Undone,
    ) -> None:
        key = f"{payment.order_id}/refund/{refund_id}/RefundPart#0"
        part = _part_of(payment, refund_id, amount_minor)
        await self._finish("refund_part", part, key, due, manner)

    async def _do(
        self, method: str, payment: Payment, call: Call, due: type, manner: Manner = "once"
    ) -> None:
        await self._finish(method, payment, call.key(payment.order_id), due, manner)

    async def _finish(
        self, method: str, subject: object, key: str, due: type, manner: Manner
    ) -> None:
        give_up_at = time.monotonic() + self.patience_s
        answers = await self._ask(method, subject, key, manner)
        while isinstance(answers[-1], _NOT_FINAL):
            await _wait(method, answers[-1], give_up_at)
            answers.append(await self._settle(self._replicas[0], method, subject, key, True))
        _require_one_kind(method, answers, due)

    async def _books_show(
        self, payment: Payment, held: int = 0, captured: int = 0, refunded: int = 0
    ) -> None:
        async def read(name: str) -> Any:
            return getattr(await self.books(payment.order_id), name)

        for name, due in Books(held, captured, refunded)._asdict().items():
            await self._expect(f"amount {name}", partial(read, name), due)


def _part_of(payment: Payment, refund_id: str, amount_minor: int) -> calls.PartialRefund:
    assert payment.reference
    return calls.PartialRefund(
        payment.order_id, refund_id, payment.reference, amount_minor, payment.currency
    )


def _require_one_kind(method: str, answers: list[object], due: type) -> None:
    for answer in answers:
        is_right = isinstance(answer, (due, *_NOT_FINAL))
        require(is_right, f"{method} gave {answer} where {due.__name__} was due")


async def _wait(method: str, answer: object, give_up_at: float) -> None:
    require(time.monotonic() < give_up_at, f"{method} keeps giving {answer}")
    await asyncio.sleep(min(getattr(answer, "wait_s", _LONGEST_WAIT_S), _LONGEST_WAIT_S))
