"""What an operator can do about an escalation. A rule that changes nothing has refused it."""

from dataclasses import dataclass

from events import Address


@dataclass(frozen=True)
class Retry:
    """Try again now, rather than at the next deadline."""

    ship_to: Address | None = None  # a corrected address


@dataclass(frozen=True)
class MarkDone:
    """A person did the step, outside this system."""

    tracking_code: str | None = None


@dataclass(frozen=True)
class Abandon:
    """Give up on shipping a confirmed order: refund it and restock it."""


Resolution = Retry | MarkDone | Abandon
