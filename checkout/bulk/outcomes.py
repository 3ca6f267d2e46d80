"""What became of each line of an order file, and of the file as a whole."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from checkout.bulk.terminal import counted
from checkout.money import money
from saga_ops.client import Json

LABELS = {
    "completed": "completed",
    "cancelled": "cancelled, with no failed step",
    "abandoned": "abandoned",
    "running": "still running",
}


class Result(NamedTuple):
    line: int
    order_id: str | None
    outcome: str  # the failed step, a key of LABELS, `accepted`, `duplicate` or `refused`
    detail: str | None = None
    charged_minor: int = 0
    currency: str | None = None

    @classmethod
    def of(cls, line: int, order: Json, waited: bool) -> Self:
        if not waited:
            return cls(line, order["order_id"], "accepted")
        if order["saga"] == "COMPLETED":
            charged = order["amount_minor"]
            return cls(line, order["order_id"], "completed", None, charged, order["currency"])
        failed = order["saga"] == "FAILED"
        outcome = (order["failed_step"] or "cancelled") if failed else order["saga"].lower()
        return cls(line, order["order_id"], outcome, order["reason"])


@dataclass
class Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    charged_minor: Counter[str] = field(default_factory=Counter)

    def add(self, result: Result) -> None:
        self.outcomes[result.outcome] += 1
        if result.currency:
            self.charged_minor[result.currency] += result.charged_minor

    @property
    def accepted(self) -> int:
        return self.outcomes.total() - self.outcomes["refused"] - self.outcomes["duplicate"]

    def summary(self) -> str:
        parts = [f"{self.accepted:,} accepted", f"{self.outcomes['refused']:,} refused"]
        if duplicates := self.outcomes["duplicate"]:
            parts.append(counted(duplicates, "duplicate"))
        lines = [f"{counted(self.outcomes.total(), 'line')}: {', '.join(parts)}."]
        steps = sorted(self.outcomes.keys() - {*LABELS, "accepted", "duplicate", "refused"})
        labels = {"completed": "completed"} | {step: f"failed at {step}" for step in steps} | LABELS
        lines += [
            f"{count:>9,} {label}"
            for outcome, label in labels.items()
            if (count := self.outcomes[outcome])
        ]
        if self.charged_minor:
            totals = (money(minor, code) for code, minor in sorted(self.charged_minor.items()))
            lines.append(f"Charged for completed orders: {'; '.join(totals)}")
        return "\n".join(lines)
