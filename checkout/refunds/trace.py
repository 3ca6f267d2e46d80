"""A refund's money and units, in `saga trace` and `saga status`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from checkout.money import money, totals_in_words
from checkout.trace import lines_in_words
from saga_ops.diagnosis.evidence import Addition, Evidence, TraceHooks


class Hooks(TraceHooks):
    columns = {"order": "amount_minor, currency"}  # noqa: RUF012

    def key_facts(self, event_type: str, data: Mapping[str, Any]) -> Iterable[str] | None:
        return _key_facts(data) if "amount_minor" in data else None

    def describe(self, saga: Evidence) -> Addition:
        if not (row := saga.own_row):
            return Addition()
        amount = {name: row[name] for name in ("amount_minor", "currency")}
        is_paid = row["status"] == "CONFIRMED" or "RefundPaid" in saga.steps
        unpaid = "was not paid back" if row["status"] == "CANCELLED" else "is being paid back"
        words = f"{money(*amount.values())} {'is paid back' if is_paid else unpaid}"
        return Addition(amount, {"money": words}, f"{words}.")

    def at_stake(self, sagas: Sequence[Evidence]) -> Addition:
        minor, words = totals_in_words(saga.own_row for saga in sagas)
        return Addition({"amount_minor": minor}, {"at stake": f"refunds of {words}"})


def _key_facts(data: Mapping[str, Any]) -> Iterator[str]:
    yield money(data["amount_minor"], data["currency"])
    yield from lines_in_words(data.get("restock", []))
    if data.get("reason"):
        yield str(data["reason"])
