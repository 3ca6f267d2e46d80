"""The checkout's own routes, for its commands, scenarios, tests and benchmarks."""

from collections.abc import Mapping

from saga_ops.client import Client, Json, escape


class CheckoutClient(Client):
    async def place(self, body: Json | bytes, wait_s: float = 0) -> Json:
        return dict(await self.call("order", "POST", "/orders", body, wait_s=wait_s))

    async def order(self, order_id: str, wait_s: float = 0) -> Json:
        return dict(await self.call("order", "GET", f"/orders/{escape(order_id)}", wait_s=wait_s))

    async def orders(self, after: str | None = None) -> Json:
        """A page of them, newest first."""
        query = f"&after={escape(after)}" if after else ""
        return dict(await self.call("order", "GET", f"/orders?limit=1000{query}"))

    async def cancel(self, order_id: str) -> Json:
        return dict(await self.call("order", "POST", f"/orders/{escape(order_id)}/cancel"))

    async def refund(self, order_id: str, body: Json, wait_s: float = 0) -> Json:
        path = f"/orders/{escape(order_id)}/refunds"
        return dict(await self.call("order", "POST", path, body, wait_s=wait_s, admin=True))

    async def dispatch(self, order_id: str) -> Json:
        path = f"/shipments/{escape(order_id)}/dispatch"
        return dict(await self.call("shipping", "POST", path, admin=True))

    async def call_off(self, order_id: str) -> Json:
        path = f"/shipments/{escape(order_id)}/cancel"
        return dict(await self.call("shipping", "POST", path, admin=True))

    async def stock(self, sku: str) -> Json:
        return dict(await self.call("inventory", "GET", f"/stock/{escape(sku)}"))

    async def set_stock(self, sku: str, on_hand: int) -> Json:
        path, body = f"/stock/{escape(sku)}", {"on_hand": on_hand}
        return dict(await self.call("inventory", "PUT", path, body, admin=True))

    async def set_levels(self, on_hand: Mapping[str, int]) -> Json:
        """Sets many SKUs in one request."""
        body = {"levels": [{"sku": sku, "on_hand": units} for sku, units in on_hand.items()]}
        return dict(await self.call("inventory", "PUT", "/stock", body, admin=True))

    async def payments(self, order_id: str) -> list[Json]:
        return await self._of_order("payment", "/payments", order_id)

    async def shipments(self, order_id: str) -> list[Json]:
        return await self._of_order("shipping", "/shipments", order_id)

    async def reservations(self, order_id: str) -> list[Json]:
        return await self._of_order("inventory", "/reservations", order_id)

    async def _of_order(self, service: str, path: str, order_id: str) -> list[Json]:
        return list(await self.call(service, "GET", f"{path}?order_id={escape(order_id)}"))
