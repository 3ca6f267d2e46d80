"""The example plans, in the test kit."""

import shutil
from pathlib import Path

import pytest

from events import CourierBooked, OrderCreated, PaymentAuthorized, PaymentCaptured, PaymentVoided
from examples import charge_first, loyalty, payout, travel
from payment_svc.calls import CaptureRefused
from saga_runtime import Refusal
from saga_runtime.protocol.commands import Command
from saga_testing import Saga, an_order
from tests.support import system
from tests.support.orders import body

EXAMPLES = Path(__file__).parents[2] / "examples"
TRIP, REQUEST = travel.travel.examples[0], payout.payout.examples[0]


def test_travel_is_under_70_lines_in_all():
    files = [file for kind in ("*.py", "*.sql") for file in (EXAMPLES / "travel").rglob(kind)]
    assert sum(len(file.read_text().splitlines()) for file in files) < 70


@pytest.mark.parametrize(
    ("name", "step"),
    [("travel", "hold_room"), ("payout", "send_transfer"), ("loyalty", "grant_points")],
)
async def test_a_copy_loads_in_an_empty_folder(tmp_path, name, step):
    shutil.copytree(EXAMPLES / name, tmp_path / name)
    assert "examples." not in (tmp_path / name / "__init__.py").read_text()
    done = await system.saga("--app", name, "flow", env={}, cwd=tmp_path)
    assert (done.code, step in done.out) == (0, True), done.err


def test_a_trip_takes_a_room_only_if_it_names_a_hotel():
    saga = Saga(travel.travel)
    assert saga.start(TRIP).saga == "COMPLETED"
    assert saga.start(TRIP.model_copy(update={"saga_id": "B", "hotel": None})).saga == "COMPLETED"
    assert set(saga.events("A")) - set(saga.events("B")) == {travel.RoomHeld}
    assert saga.events("B")[-1] is travel.TicketIssued


def test_a_declined_card_frees_the_seat_and_the_room():
    saga = Saga(travel.travel)
    saga.answer(travel.Charged, Refusal("card declined"))
    row = saga.start(TRIP)
    assert (row.saga, row.unwinding.failed_step) == ("FAILED", "billing")
    assert set(row.unwinding.undone) == {"seat_freed", "room_freed"}


def test_a_payout_is_sent_only_once_it_is_approved():
    saga = Saga(payout.payout)
    saga.start(REQUEST)
    saga.advance(2 * payout.DAY_S)
    assert saga.events() == [payout.PayoutRequested, payout.FundsReserved]
    assert saga.signal(payout.PayoutApproved(approver="dana")).saga == "COMPLETED"
    assert saga.events()[-1] is payout.PayoutBooked


def test_a_payout_that_nobody_approves_gives_its_funds_back():
    saga = Saga(payout.payout)
    saga.start(REQUEST)
    saga.advance(3 * payout.DAY_S)
    assert (saga.row().saga, saga.row().unwinding.undone) == ("FAILED", ("funds_released",))


def test_a_transfer_that_has_begun_outlives_a_cancellation():
    saga = Saga(payout.payout)
    saga.answer(payout.TransferSent, after_s=5)
    saga.start(REQUEST)
    saga.signal(payout.PayoutApproved)
    assert saga.cancel().saga == "RUNNING"
    saga.advance(5)
    assert (saga.row().saga, payout.FundsReleased in saga.events()) == ("COMPLETED", False)


@pytest.mark.parametrize(
    ("item", "ending", "facts"),
    [
        ("laptop", "COMPLETED", "Charged Reserved ShopConfirmed"),
        ("yacht", "FAILED", "ChargedRefused ShopCancelled ReservedSkipped"),
        ("discontinued-widget", "FAILED", "Charged ReservedRefused Refunded ShopCancelled"),
    ],
)
def test_a_shop_that_charges_first_refunds_what_it_cannot_send(item, ending, facts):
    saga = Saga(charge_first.shop, driver="orchestration")
    order = charge_first.OrderPlaced(item=item, dollars=charge_first.PRICES[item])
    assert saga.start(order).saga == ending
    replies = [kind.__name__ for kind in saga.events()[1:] if not issubclass(kind, Command)]
    assert replies == facts.split()


def test_points_are_granted_in_the_middle_of_the_checkout():
    saga = Saga(loyalty.loyal)
    assert saga.start(an_order()).saga == "COMPLETED"
    assert saga.events()[0] is OrderCreated
    assert saga.events()[2:5] == [PaymentAuthorized, loyalty.PointsGranted, CourierBooked]


def test_points_are_revoked_in_their_turn_if_the_capture_fails():
    saga = Saga(loyalty.loyal)
    saga.answer(PaymentCaptured, CaptureRefused("the hold has expired"))
    assert saga.start(an_order()).saga == "FAILED"
    assert saga.events().index(loyalty.PointsRevoked) < saga.events().index(PaymentVoided)


@pytest.mark.slow
async def test_only_a_completed_order_keeps_its_points(infra, tmp_path):
    async with system.deployed(infra, tmp_path, {"SAGA_APP": "examples.loyalty"}) as shop:
        await shop.run_all()
        sku = await shop.stocked()
        kept, lost = [await shop.client.place(body(sku, country=c), 30) for c in ("US", "AQ")]
        assert (kept["saga"], lost["saga"]) == ("COMPLETED", "FAILED")
        assert "points_revoked" in lost["compensations_run"]
        rows = await shop.sql("loyalty", "SELECT order_id, points FROM points")
        assert [tuple(row) for row in rows] == [(kept["order_id"], 70)]
