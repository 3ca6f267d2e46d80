"""An order's shipment."""

from dataclasses import dataclass
from enum import StrEnum

from events import Address, CourierBooked, Line, ShipmentDispatched
from saga_runtime.protocol.rows import PartRow, Phase


class Status(StrEnum):
    NEW = "NEW"
    BOOKING = "BOOKING"
    BOOKED = "BOOKED"
    UNAVAILABLE = "UNAVAILABLE"
    DISPATCHING = "DISPATCHING"
    DISPATCH_FAILED = "DISPATCH_FAILED"
    REBOOKING = "REBOOKING"  # for a corrected address
    ABANDONING = "ABANDONING"
    ABANDONED = "ABANDONED"
    DISPATCHED = "DISPATCHED"
    RELEASING = "RELEASING"
    RELEASED = "RELEASED"
    SKIPPED = "SKIPPED"  # the undo came first, and blocks the step


# The statuses that only a confirmed order can reach.
CONFIRMED = frozenset(
    {
        Status.DISPATCHING,
        Status.DISPATCH_FAILED,
        Status.REBOOKING,
        Status.DISPATCHED,
        Status.ABANDONING,
        Status.ABANDONED,
    }
)
UNDONE = frozenset({Status.UNAVAILABLE, Status.RELEASED, Status.SKIPPED, Status.ABANDONED})

# Which step each status is about, and how far that has come.
POSITIONS = {
    Status.NEW: (None, Phase.NEW),
    Status.BOOKING: (CourierBooked, Phase.DOING),
    Status.BOOKED: (CourierBooked, Phase.DONE),
    Status.UNAVAILABLE: (CourierBooked, Phase.REFUSED),
    Status.RELEASING: (CourierBooked, Phase.UNDOING),
    Status.ABANDONING: (CourierBooked, Phase.UNDOING),
    Status.RELEASED: (CourierBooked, Phase.UNDONE),
    Status.ABANDONED: (CourierBooked, Phase.UNDONE),
    Status.SKIPPED: (CourierBooked, Phase.SKIPPED),
    Status.DISPATCHING: (ShipmentDispatched, Phase.DOING),
    Status.REBOOKING: (ShipmentDispatched, Phase.DOING),
    Status.DISPATCHED: (ShipmentDispatched, Phase.DONE),
    Status.DISPATCH_FAILED: (ShipmentDispatched, Phase.FAILED),
}


@dataclass(frozen=True, kw_only=True)
class Shipment(PartRow):
    status: Status = Status.NEW
    ship_to: Address | None = None  # until OrderCreated has arrived
    items: tuple[Line, ...] = ()  # only the goods
    currency: str = ""
    timeout_s: float = 0
    awaits_packing: bool = False  # by the warehouse
    is_authorized: bool = False
    slot_day: str | None = None  # the day whose capacity it counts against, if there is a limit
    reference: str | None = None  # the carrier's id for it
    tracking_code: str | None = None
    label_url: str | None = None
    label_attempt: int = 0
    is_readdressed: bool = False  # since it was booked
    is_done_by_hand: bool = False

    @property
    def is_open(self) -> bool:
        return self.status is not Status.DISPATCHED and self.status not in UNDONE

    @property
    def slot(self) -> dict[str, int]:
        return {self.slot_day: 1} if self.slot_day else {}


@dataclass(frozen=True)
class Packed:
    """The warehouse's request to dispatch an order."""


@dataclass(frozen=True)
class CalledOff:
    """An operator's request to give up on an order that waits at the warehouse."""


CALLED_OFF = "abandoned: called off before it was dispatched"
