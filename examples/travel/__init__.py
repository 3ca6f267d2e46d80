"""Book a seat and a room side by side, charge the card, and then issue the ticket."""
from saga_runtime import CallContext, Fact, Pivot, Plan, Refusal, Secret, Step, Together, Transaction, Undo

class TripRequested(Fact):
    flight: str
    hotel: str | None = None
    card: Secret
    price_minor: int

class SeatHeld(Fact):
    booking: str

class SeatFreed(Undo): ...
class RoomHeld(Fact): ...
class RoomFreed(Undo): ...
class Charged(Fact): ...
class Refunded(Undo): ...
class TicketIssued(Fact): ...

travel = Plan(
    "travel",
    TripRequested,
    Together(
        Step("flights", SeatHeld, undo=SeatFreed),
        Step("hotels", RoomHeld, undo=RoomFreed, when=lambda trip: trip.hotel is not None),
    ),
    Pivot("billing", Charged, undo=Refunded),
    Step("flights", TicketIssued),
    examples=[TripRequested(flight="XY1", hotel="H1", card="tok", price_minor=900)],
)

# Those that take a CallContext stand in for providers. Give a real one `call.key` as its idempotency key.
@travel.performs
async def hold_seat(trip: TripRequested, call: CallContext) -> SeatHeld | Refusal:
    return Refusal("sold out") if trip.flight == "FULL" else SeatHeld(booking=f"{trip.flight}-{trip.saga_id}")

@travel.performs
async def free_seat(held: SeatHeld, call: CallContext) -> SeatFreed:
    return SeatFreed()

@travel.performs
async def hold_room(trip: TripRequested, db: Transaction) -> RoomHeld | Refusal:
    sql = "UPDATE rooms SET free = free - 1 WHERE hotel = $1 AND free > 0 RETURNING true"
    return RoomHeld() if await db.fetchval(sql, trip.hotel) else Refusal("no room")

@travel.performs
async def free_room(trip: TripRequested, db: Transaction) -> RoomFreed:
    await db.execute("UPDATE rooms SET free = free + 1 WHERE hotel = $1", trip.hotel)
    return RoomFreed()

@travel.performs
async def charge(trip: TripRequested, call: CallContext) -> Charged | Refusal:
    return Refusal("card declined") if trip.card == "declined" else Charged()

@travel.performs
async def refund(charged: Charged, call: CallContext) -> Refunded:
    return Refunded()

@travel.performs
async def issue_ticket(held: SeatHeld, call: CallContext) -> TicketIssued | Refusal:
    return Refusal("the flight is grounded") if held.booking.startswith("GROUNDED") else TicketIssued()
