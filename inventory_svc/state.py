"""An order's hold on stock."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from events import StockCommitted, StockReserved
from saga_runtime.protocol.rows import PartRow, Phase


class Status(StrEnum):
    NEW = "NEW"
    PENDING = "PENDING"  # the semantic lock: held, and not yet sold
    RESERVED = "RESERVED"  # sold
    RELEASED = "RELEASED"
    RESTOCKED = "RESTOCKED"  # the order was confirmed, then abandoned
    REFUSED = "REFUSED"
    SKIPPED = "SKIPPED"  # the undo came first, and blocks the step


# Which step each status is about, and how far that has come.
POSITIONS = {
    Status.NEW: (None, Phase.NEW),
    Status.PENDING: (StockReserved, Phase.DONE),
    Status.REFUSED: (StockReserved, Phase.REFUSED),
    Status.RELEASED: (StockReserved, Phase.UNDONE),
    Status.SKIPPED: (StockReserved, Phase.SKIPPED),
    Status.RESERVED: (StockCommitted, Phase.DONE),
    Status.RESTOCKED: (StockCommitted, Phase.UNDONE),
}


@dataclass(frozen=True, kw_only=True)
class Hold(PartRow):
    status: Status = Status.NEW
    cart: Mapping[str, int] = field(default_factory=dict)
    short: tuple[str, ...] = ()

    @property
    def is_open(self) -> bool:
        return self.status is Status.PENDING
