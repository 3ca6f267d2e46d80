"""The checkout as an orchestrated saga, which both engines run."""

from collections.abc import Awaitable, Callable
from typing import Any

from benchmarks.peer_apps import steps
from benchmarks.peer_apps.database import open_pool
from benchmarks.peer_apps.providers import Order
from benchmarks.peer_apps.steps import Step

# Each step that can be refused, who refuses it, and what undoes it.
REFUSABLE = (
    (steps.reserve, "inventory", steps.release_stock),
    (steps.authorize, "payment", steps.void),
    (steps.book, "shipping", steps.release_courier),
    (steps.capture, "payment", None),
)


class Performer:
    """A provider call and its write make one durable step, so an order costs 8 and not 12."""

    async def connect(self) -> None:
        self._pool = await open_pool()

    async def perform(self, step: Step, order: Order) -> bool:
        write = await step(order)
        return bool(await self._pool.fetchval(write.sql, *write.arguments))


async def checkout(
    order: Order,
    durably: Callable[[Step, Order], Awaitable[bool]],
    together: Callable[..., Awaitable[object]],
) -> dict[str, Any]:
    order = steps.priced(order)
    await durably(steps.create, order)
    undos: list[Step] = [steps.cancel]
    for step, service, undo in REFUSABLE:
        if not await durably(step, order):
            order["failed_step"] = service
            for compensation in reversed(undos):
                await durably(compensation, order)
            return steps.ending(order)
        if undo:
            undos.append(undo)
    await durably(steps.confirm, order)
    await together(durably(steps.commit_stock, order), durably(steps.dispatch, order))
    return steps.ending(order)
