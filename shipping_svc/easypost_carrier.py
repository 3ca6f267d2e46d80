"""EasyPost as the carrier: a booking is a rated shipment, which costs nothing until it is bought.

EasyPost has no idempotency keys. The shipment's id is stored before the purchase, a shipment takes
one label only, and every doubt is settled by reading it.
"""

from contextlib import suppress
from decimal import Decimal
from typing import Any

from saga_runtime.decision import CallContext
from saga_runtime.errors import OutageError
from saga_runtime.settings import Environment
from shipping_svc.calls import Booked, BookingRefused, LabelBought, LabelRefused, Released
from shipping_svc.easypost_api import EasyPostLane
from shipping_svc.easypost_errors import RefusedError, UnpaidError, outage_in
from shipping_svc.easypost_parcels import Packer, UndeclarableError
from shipping_svc.easypost_settings import EasyPostSettings
from shipping_svc.state import Shipment


class EasyPostCarrier:
    def __init__(self, env: Environment) -> None:
        settings = EasyPostSettings.read(env, "easypost")
        self._services = [service.lower() for service in settings.services]
        self._packer = Packer(env, settings.verify_address)
        # Apart, so that a burst of new orders holds up none that is paid for.
        self._booking = EasyPostLane(settings, settings.requests_per_s / 2)
        self._buying = EasyPostLane(settings, settings.requests_per_s / 2)

    async def book(self, shipment: Shipment, request: CallContext) -> Booked | BookingRefused:
        if shipment.unwinding:  # it is released next, and earlier tries hold nothing
            return Booked("")
        lane = self._booking
        try:
            described = self._packer.describe(shipment)
            async with lane.turn():
                if shipment.reference and await self._label(lane, shipment):
                    return BookingRefused(
                        "a label for the earlier address was bought after all: see EasyPost"
                    )
                rated = await lane.post("/shipments", shipment=described)
            return Booked(f"{rated['id']}/{self._choose_rate(rated, shipment)}")
        except UndeclarableError as why:
            return BookingRefused(f"the parcel cannot be declared to customs: {why}")
        except RefusedError as refusal:
            return BookingRefused(f"EasyPost refused the shipment: {refusal}")

    async def release(self, shipment: Shipment, request: CallContext) -> Released:
        return Released()

    async def buy_label(
        self, shipment: Shipment, request: CallContext
    ) -> LabelBought | LabelRefused:
        lane, (path, rate_id) = self._buying, _booking(shipment)
        async with lane.turn():
            if request.is_repeat and (label := await self._label(lane, shipment)):
                return label
            try:
                with suppress(RefusedError):
                    return await self._buy(shipment, rate_id)
                # Rates go stale, and no one code says so.
                rated = await lane.post(f"{path}/rerate")
                return await self._buy(shipment, self._choose_rate(rated, shipment))
            except (RefusedError, UnpaidError) as refusal:
                return await self._label(lane, shipment) or LabelRefused(str(refusal))

    async def _buy(self, shipment: Shipment, rate_id: str) -> LabelBought:
        path, _ = _booking(shipment)
        if label := _label_of(await self._buying.post(f"{path}/buy", rate={"id": rate_id})):
            return label
        raise OutageError("EasyPost took the purchase, but shows no label yet")

    async def _label(self, lane: EasyPostLane, shipment: Shipment) -> LabelBought | None:
        path, _ = _booking(shipment)
        try:
            return _label_of(await lane.get(path))
        except RefusedError as refusal:
            raise OutageError(f"EasyPost would not show the shipment: {refusal}") from None

    def _choose_rate(self, rated: dict[str, Any], shipment: Shipment) -> str:
        """The first of our services on offer, from the carrier account that asks least for it."""
        barred = ("ups",) if self._packer.is_too_long_for_ups(shipment) else ()
        services = [service for service in self._services if not service.startswith(barred)]
        for service in services:
            if offers := [rate for rate in rated["rates"] if _service_of(rate) == service]:
                return str(min(offers, key=lambda rate: Decimal(rate["rate"]))["id"])
        carriers = {service.partition("/")[0] for service in services}
        for note in rated.get("messages") or ():
            if str(note.get("carrier")).lower() in carriers and (outage := outage_in(note)):
                raise outage
        raise RefusedError("none of SAGA_EASYPOST_SERVICES is offered for this parcel and address")


def _booking(shipment: Shipment) -> tuple[str, str]:
    """The path of its shipment at EasyPost, and the id of the rate that was chosen."""
    shipment_id, _, rate_id = (shipment.reference or "").partition("/")
    return f"/shipments/{shipment_id}", rate_id


def _service_of(rate: dict[str, Any]) -> str:
    return f"{rate['carrier']}/{rate['service']}".lower()


def _label_of(answer: dict[str, Any]) -> LabelBought | None:
    if not (label := answer.get("postage_label")):
        return None
    return LabelBought(answer["tracking_code"] or "", label.get("label_url"))
