"""The test kit on a plan of one's own."""

import pytest

from saga_runtime import (
    CallContext,
    Counters,
    Fact,
    NotYet,
    Pivot,
    Plan,
    Refusal,
    Step,
    Transaction,
    Undo,
)
from saga_testing import Saga


class Requested(Fact):
    seats: int = 2


class SeatHeld(Fact):
    booking: str


class SeatFreed(Undo): ...


class MealHeld(Fact):
    booking: str


class MealFreed(Undo): ...


class Approved(Fact): ...


class Charged(Fact): ...


trip = Plan(
    "trip",
    Requested,
    Step("flights", SeatHeld, undo=SeatFreed),
    Step("meals", MealHeld, undo=MealFreed),
    Step("desk", Approved, undo=None, signal=True, timeout_s=3600),
    Pivot("billing", Charged),
)


@trip.performs
async def hold_seat(call: CallContext) -> SeatHeld | Refusal | NotYet:
    raise AssertionError("the kit called a provider")


@trip.performs
async def free_seat(call: CallContext) -> SeatFreed:
    raise AssertionError("the kit called a provider")


@trip.performs
def hold_meal(trip: Requested, seat: SeatHeld, meals: Counters) -> MealHeld | Refusal:
    if meals.available("meal") < trip.seats:
        return Refusal("no meal")
    meals.take({"meal": trip.seats})
    return MealHeld(booking=seat.booking)


@trip.performs
def free_meal(trip: Requested, meals: Counters) -> MealFreed:
    meals.give_back({"meal": trip.seats})
    return MealFreed()


@trip.performs
async def charge(db: Transaction) -> Charged | Refusal:
    raise AssertionError("the kit ran SQL")


@pytest.fixture
def saga():
    return Saga(trip, stock={"meal": 3})


def test_outcomes_are_played_and_plain_handlers_run(saga):
    saga.answer(SeatHeld, NotYet(5))
    saga.answer(SeatHeld, SeatHeld(booking="B-1"), after_s=2)
    assert saga.start(Requested()).saga == "RUNNING"
    saga.advance(6)
    assert saga.events() == [Requested]
    saga.advance(1)
    assert (saga.facts()[-1].booking, saga.reserved["meal"]) == ("B-1", 2)
    assert saga.signal(Approved()).saga == "COMPLETED"
    assert saga.start(Requested(saga_id="B")).unwinding.reason == "no meal"


def test_a_refusal_unwinds_in_reverse(saga):
    saga.answer(Charged, Refusal("declined"))
    saga.start(Requested())
    why = saga.signal(Approved).unwinding
    assert (why.failed_step, why.undone) == ("billing", ("meal_freed", "seat_freed"))
    assert (saga.row().saga, saga.reserved["meal"]) == ("FAILED", 0)


def test_a_signal_is_refused_or_times_out(saga):
    saga.start(Requested())
    assert saga.signal(Approved, Refusal("no")).unwinding.reason == "no"
    saga.start(Requested(saga_id="B"))
    saga.advance(3600)
    assert saga.row("B").unwinding.reason == "no Approved came within 3600 s"


def test_a_cancellation_waits_for_a_pivot_with_no_undo(saga):
    saga.stop("billing")
    saga.start(Requested())
    assert saga.cancel().status == "PENDING"
    saga.start("billing")
    assert saga.row().saga == "FAILED"


def test_what_cannot_happen_cannot_be_scripted(saga):
    with pytest.raises(ValueError, match="a plain handler gives its own answer"):
        saga.answer(MealHeld, Refusal("no"))
    with pytest.raises(TypeError, match="Charged cannot be answered with NotYet"):
        saga.answer(Charged, NotYet())
    with pytest.raises(ValueError, match="Charged is not a signal"):
        saga.signal(Charged())
