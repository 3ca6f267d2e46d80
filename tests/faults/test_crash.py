"""`kill -9` at each boundary of each step, going forward and unwinding."""

import asyncio
import json
import sys

import pytest

from checkout import SERVICES
from checkout import checkout as plan
from saga_lab.stack import ServiceProcess
from tests.faults.saga_paths import (
    assert_each_path_had_one_effect,
    on_the_stand_in,
    take_every_path,
)

CONSUMED = {
    "order": "PaymentCaptured StockCommitted ShipmentDispatched StockReservationFailed"
    " StockReleased PaymentDeclined PaymentVoided PaymentRefunded CourierUnavailable"
    " CourierReleased StepSkipped",
    "inventory": "OrderCreated OrderConfirmed PaymentDeclined PaymentVoided OrderCancelled",
    "payment": "OrderCreated StockReserved CourierBooked CourierUnavailable CourierReleased"
    " OrderCancelled",
    "shipping": "OrderCreated PaymentAuthorized OrderConfirmed PaymentCaptureFailed OrderCancelled",
}
CONSUMED_IF_ORCHESTRATED = {
    "order": f"{CONSUMED['order']} StockReserved PaymentAuthorized CourierBooked"
    " PaymentCaptureFailed",
    "inventory": "OrderCreated DoStockReserved UndoStockReserved DoStockCommitted OrderCancelled",
    "payment": "OrderCreated DoPaymentAuthorized UndoPaymentAuthorized DoPaymentCaptured"
    " OrderCancelled",
    "shipping": "OrderCreated DoCourierBooked UndoCourierBooked DoShipmentDispatched"
    " OrderCancelled",
}
OTHER_INPUTS = {
    "order": "Place Cancel DeadlinePassed",
    "payment": "AuthorizationPending Authorized Declined Captured CaptureRefused Undone",
    "shipping": "Booked BookingRefused LabelBought Released",
}
CALLS = {"payment": "Authorize Capture Void Refund", "shipping": "Book BuyLabel Release"}
PUBLISHED = {
    "order": "OrderCreated OrderConfirmed OrderCancelled",
    "inventory": "StockReserved StockReservationFailed StockCommitted StockReleased",
    "payment": "PaymentAuthorized PaymentDeclined PaymentCaptured PaymentCaptureFailed"
    " PaymentVoided PaymentRefunded StepSkipped",
    "shipping": "CourierBooked CourierUnavailable CourierReleased ShipmentDispatched StepSkipped",
}
COMMANDS = {"order": " ".join(kind.__name__ for kind in plan.command_types())}


def steps_at(consumed, *published):
    return {
        "before commit": (consumed, OTHER_INPUTS),
        "after commit": (consumed, OTHER_INPUTS),
        "before the call": (CALLS,),
        "after the call": (CALLS,),
        "after publishing": published,
        "before the offset commit": (consumed,),
    }


STEPS_AT = {
    "choreography": steps_at(CONSUMED, PUBLISHED),
    "orchestration": steps_at(CONSUMED_IF_ORCHESTRATED, PUBLISHED, COMMANDS),
}


class Crashing(ServiceProcess):
    """One service to a process, so that no kill carries another service past its boundary."""

    def __init__(self, fleet, service, boundary):
        super().__init__(fleet, ["run", service], [service], fleet.env)
        self._kills_file = self.log_path.with_suffix(".kills")
        self._kills_file.touch()
        launcher = [sys.executable, "-m", "tests.faults.crash_launcher"]
        self._command = [*launcher, boundary, self._kills_file, "run", service]
        tables = STEPS_AT[fleet.env["SAGA_DRIVER"]][boundary]
        self._steps = " ".join(table.get(service, "") for table in tables).split()
        fleet.processes.append(self)

    @property
    def kills(self):
        """For each death by SIGKILL, the orders and steps that were at the boundary."""
        return [json.loads(line) for line in self._kills_file.read_text().splitlines()]

    @property
    def spared(self):
        return set(self._steps) - {step for kill in self.kills for _, step in kill}


@pytest.mark.slow
@pytest.mark.parametrize(("driver", "boundary"), [(d, b) for d in STEPS_AT for b in STEPS_AT[d]])
async def test_every_saga_settles_with_one_effect_when_killed(infra, tmp_path, driver, boundary):
    async with on_the_stand_in(infra, tmp_path, driver) as checkout:
        system = checkout.system
        processes = {name: Crashing(system.fleet, name, boundary) for name in SERVICES}
        await asyncio.gather(*(process.start() for process in processes.values()))
        await system.client.health("order")  # a client is patient with a service that it has met

        await take_every_path(checkout)
        await system.caught_up()  # events that come after the ending have their turn too
        await assert_each_path_had_one_effect(checkout)
        assert {name: p.spared for name, p in processes.items() if p.spared} == {}
        kills = [kill for process in processes.values() for kill in process.kills]
        print(f"{boundary}: {len(kills)} kills caught {sum(map(len, kills))} steps")
