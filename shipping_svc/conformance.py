"""The tests that any carrier must pass."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from events import Address, Line
from saga_runtime.decision import Call
from saga_runtime.providers.conformance import Conformance, Manner, check, require
from shipping_svc import calls
from shipping_svc.choosing import open_carrier
from shipping_svc.state import Shipment


class CarrierConformance(Conformance):
    """Subclass it as `Test...`, with `provider`, the addresses and `labels`, and run pytest."""

    address: ClassVar[Address]
    unserved_address: ClassVar[Address]
    items: ClassVar[tuple[Line, ...]] = (Line(sku="SKU-1", quantity=1, unit_price_minor=6000),)
    currency: ClassVar[str] = "USD"

    _service, _open = "shipping", staticmethod(open_carrier)

    async def labels(self, order_id: str) -> Sequence[str] | None:
        """The tracking codes that the provider itself has for the order. None if it cannot say."""
        raise NotImplementedError("a conformance test needs a `labels` method")

    @check
    async def test_a_booking_is_released_or_gets_one_label(self) -> None:
        await self._every_path("once")

    @check
    async def test_a_call_that_is_made_again_acts_once(self) -> None:
        await self._every_path("again")

    @check
    async def test_a_call_that_replicas_make_at_once_acts_once(self) -> None:
        await self._every_path("at once")

    @check
    async def test_an_address_that_is_not_served_is_refused(self) -> None:
        shipment = self._new_shipment(self.unserved_address)
        await self._do("book", shipment, calls.Book(), calls.BookingRefused, "again")
        await self._labels_are(shipment, [])

    @check
    async def test_an_outage_is_no_refusal_and_buys_no_label(self) -> None:
        booked, new = await self._booked("once"), self._new_shipment(self.address)
        answer = await self._ask_in_outage("book", new, calls.Book().key(new.order_id))
        is_refused = isinstance(answer, calls.BookingRefused)
        require(not is_refused, f"book gave {answer} in an outage, and should raise")
        key = calls.BuyLabel().key(booked.order_id)
        answer = await self._ask_in_outage("buy_label", booked, key)
        require(answer is None, f"buy_label gave {answer} in an outage, and should raise")

    async def _every_path(self, manner: Manner) -> None:
        released = await self._booked(manner)
        await self._do("release", released, calls.Release(), calls.Released, manner)
        await self._labels_are(released, [])
        for _ in range(2):  # orders that are alike get a label each
            shipment = await self._booked(manner)
            buy = calls.BuyLabel()
            labels = await self._do("buy_label", shipment, buy, calls.LabelBought, manner)
            codes = sorted({label.tracking_code for label in labels})
            require(len(codes) == 1, f"buy_label gave one order the tracking codes {codes}")
            await self._labels_are(shipment, codes)

    def _new_shipment(self, address: Address) -> Shipment:
        order_id = self._new_order_id()
        return Shipment(
            order_id=order_id, ship_to=address, items=self.items, currency=self.currency
        )

    async def _booked(self, manner: Manner) -> Shipment:
        shipment = self._new_shipment(self.address)
        *_, booked = await self._do("book", shipment, calls.Book(), calls.Booked, manner)
        await self._labels_are(shipment, [])  # the order may yet fail
        return replace(shipment, reference=booked.reference)

    async def _do(
        self, method: str, shipment: Shipment, call: Call, due: type, manner: Manner
    ) -> list[Any]:
        answers = await self._ask(method, shipment, call.key(shipment.order_id), manner)
        for answer in answers:
            require(type(answer) is due, f"{method} gave {answer} where {due.__name__} was due")
        return answers

    async def _labels_are(self, shipment: Shipment, codes: list[str]) -> None:
        async def read(order_id: str) -> list[str] | None:
            return None if (found := await self.labels(order_id)) is None else list(found)

        await self._expect("list of labels", partial(read, shipment.order_id), codes)
