"""An order's hold on stock."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from events import Unwinding
from saga_runtime.decision import State


class Status(StrEnum):
    NEW = "NEW"
    PENDING = "PENDING"  # the semantic lock: held, and not yet sold
    RESERVED = "RESERVED"  # sold
    RELEASED = "RELEASED"
    RESTOCKED = "RESTOCKED"  # the order was confirmed, then abandoned
    REFUSED = "REFUSED"
    SKIPPED = "SKIPPED"  # the undo came first, and blocks the step


@dataclass(frozen=True, kw_only=True)
class Hold(State):
    status: Status = Status.NEW
    cart: Mapping[str, int] = field(default_factory=dict)
    short: tuple[str, ...] = ()
    unwinding: Unwinding | None = None

    @property
    def is_open(self) -> bool:
        return self.status is Status.PENDING
