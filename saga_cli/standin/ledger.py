"""What the providers did for each order, whatever our own records say."""

from collections import defaultdict
from dataclasses import dataclass, field


@dataclass(slots=True)
class Account:
    """One order's entries. Amounts are in Stripe's units, and only refunds that were paid count."""

    currency: str = ""
    authorizations: list[int] = field(default_factory=list)
    captures: list[int] = field(default_factory=list)
    voids: list[int] = field(default_factory=list)  # of holds, expired ones included
    refunds: list[int] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # tracking codes
    # Those of `refunds` that have a `refund_id`. One that was paid twice has two amounts.
    refunds_by_id: dict[str, list[int]] = field(default_factory=dict)
    chargebacks: list[int] = field(default_factory=list)  # disputes that are open, or were lost

    @property
    def held(self) -> int:
        return sum(self.authorizations) - sum(self.captures) - sum(self.voids)

    @property
    def kept(self) -> int:
        return sum(self.captures) - sum(self.refunds) - sum(self.chargebacks)


Ledger = defaultdict[str, Account]
