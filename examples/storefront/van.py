"""The shop's own carrier: SAGA_SHIPPING_PROVIDER=examples.storefront.van:Van."""

from hashlib import sha256

from shipping_svc import adapter

_COUNTRIES = ("AE", "SG", "US")


class Van:
    """It calls nobody. A code is derived from the order, so a repeated call gives the same one."""

    def __init__(self, env: adapter.Environment) -> None:
        self._labels_url = adapter.setting(env, "SAGA_VAN_LABELS_URL") or "https://shop.example"

    async def book(
        self, shipment: adapter.Shipment, request: adapter.CallContext
    ) -> adapter.Booked | adapter.BookingRefused:
        if not (shipment.ship_to and shipment.ship_to.country in _COUNTRIES):
            return adapter.BookingRefused("the van does not go there")
        return adapter.Booked(sha256(shipment.order_id.encode()).hexdigest()[:12])

    async def release(
        self, shipment: adapter.Shipment, request: adapter.CallContext
    ) -> adapter.Released:
        return adapter.Released()

    async def buy_label(
        self, shipment: adapter.Shipment, request: adapter.CallContext
    ) -> adapter.LabelBought:
        code = f"VAN-{shipment.reference}"
        return adapter.LabelBought(code, f"{self._labels_url}/labels/{code}")
