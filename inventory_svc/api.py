"""The inventory service's routes."""

import asyncpg
from fastapi import HTTPException, Request

from events.values import Sku
from inventory_svc import storage
from inventory_svc.schemas import Adjustment, Level, LevelsSet, NewLevels, OnHand, Reservation
from inventory_svc.state import Hold
from saga_runtime.participant import Participant
from saga_runtime.values import MAX_INTEGER, SagaId
from saga_runtime.web.bodies import documented, read_body


def add_routes(service: Participant[Hold]) -> None:
    app, database = service.app, service.database
    token, admin = [service.tokens.any()], [service.tokens.admin()]

    @app.get("/stock/{sku:path}", dependencies=token)
    async def get_level(sku: Sku) -> Level:
        for row in await storage.levels(database, [sku]):
            return Level(**row)
        raise HTTPException(404, "sku: no such SKU")

    @app.put("/stock/{sku:path}", dependencies=admin, openapi_extra=documented(OnHand))
    async def set_level(sku: Sku, request: Request) -> Level:
        """409 if that is less than orders are holding."""
        body = await read_body(request, OnHand)
        for row in await storage.set_levels(database, {sku: body.on_hand}):
            return Level(**row)
        held = (await get_level(sku)).reserved
        raise HTTPException(409, f"on_hand: it cannot go below the {held:,} held by open orders")

    @app.put("/stock", dependencies=admin, openapi_extra=documented(NewLevels))
    async def set_levels(request: Request) -> LevelsSet:
        """A level below what is held is refused alone."""
        body = await read_body(request, NewLevels)
        wanted = {level.sku: level.on_hand for level in body.levels}
        updated = {row["sku"] for row in await storage.set_levels(database, wanted)}
        refused = await storage.levels(database, list(wanted.keys() - updated))
        return LevelsSet(updated=len(updated), refused=[Level(**row) for row in refused])

    @app.post(
        "/stock/{sku:path}/adjustments", dependencies=admin, openapi_extra=documented(Adjustment)
    )
    async def adjust(sku: Sku, request: Request) -> Level:
        """Adds `change` to `on_hand`, once for each `adjustment_id`, so no sale is overwritten."""
        body = await read_body(request, Adjustment)
        try:
            on_record = await storage.adjust(database, sku, body.adjustment_id, body.change)
        except asyncpg.CheckViolationError:
            bounds = f"between what open orders hold and {MAX_INTEGER:,}"
            raise HTTPException(409, f"change: on_hand must stay {bounds}") from None
        if on_record not in (None, body.change):
            raise HTTPException(409, f"adjustment_id: it was used for a change of {on_record}")
        return await get_level(sku)

    @app.get("/reservations", dependencies=token, response_model=list[Reservation])
    async def list_reservations(order_id: SagaId) -> object:
        """One for each SKU in the order."""
        return await storage.reservation(database, order_id)
