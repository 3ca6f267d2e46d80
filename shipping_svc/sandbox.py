"""The default carrier. It ships nothing, to everywhere but Antarctica."""

from saga_runtime.decision import CallContext
from saga_runtime.providers.sandbox import Sandbox
from saga_runtime.settings import Environment
from shipping_svc.calls import Booked, BookingRefused, LabelBought, LabelRefused, Released
from shipping_svc.state import Shipment


class SandboxCarrier(Sandbox):
    def __init__(self, env: Environment) -> None:
        super().__init__(env, "using the sandbox carrier: nothing is shipped")

    async def book(self, shipment: Shipment, request: CallContext) -> Booked | BookingRefused:
        await self._travel()
        if shipment.ship_to and shipment.ship_to.country == "AQ":
            return BookingRefused("no courier serves AQ")
        return Booked(f"sandbox_{self._id_for(request)}")

    async def release(self, shipment: Shipment, request: CallContext) -> Released:
        await self._travel()
        return Released()

    async def buy_label(
        self, shipment: Shipment, request: CallContext
    ) -> LabelBought | LabelRefused:
        await self._travel()
        if shipment.ship_to and shipment.ship_to.postal_code == "UNDELIVERABLE":
            return LabelRefused("the address is undeliverable")
        code = f"SBX{self._id_for(request).upper()}"
        return LabelBought(code, f"https://sandbox.invalid/labels/{code}.png")
