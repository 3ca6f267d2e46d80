"""The inventory service's routes."""

from typing import Annotated
from uuid import UUID

import asyncpg
from fastapi import Header, HTTPException, Request, Response

from events.values import Sku
from inventory_svc import storage
from inventory_svc.schemas import (
    Adjustment,
    Import,
    ImportedLevels,
    Level,
    LevelsImported,
    LevelsSet,
    NewImport,
    NewLevels,
    OnHand,
    Reservation,
)
from inventory_svc.state import Hold
from saga_runtime.participant import Participant
from saga_runtime.values import MAX_INTEGER, SagaId
from saga_runtime.web.bodies import documented, read_body


def add_routes(service: Participant[Hold]) -> None:
    app, database = service.app, service.database
    token, admin = [service.tokens.any()], [service.tokens.admin()]

    @app.get("/stock/{sku:path}", dependencies=token)
    async def get_level(sku: Sku, response: Response) -> Level:
        for row in await storage.levels(database, [sku]):
            return _tagged(row, response)
        raise HTTPException(404, "sku: no such SKU")

    @app.put("/stock/{sku:path}", dependencies=admin, openapi_extra=documented(OnHand))
    async def set_level(
        sku: Sku,
        request: Request,
        response: Response,
        if_match: Annotated[list[str] | None, Header()] = None,
    ) -> Level:
        """409 if that is less than orders are holding; 412 if `If-Match` lacks the level's ETag."""
        on_hand = (await read_body(request, OnHand)).on_hand
        etags = [etag.strip() for etag in ",".join(if_match or ["*"]).split(",")]
        if if_match is None:
            updated = await storage.set_levels(database, {sku: on_hand})
        else:
            updated = await storage.set_level_if_match(database, sku, on_hand, etags)
        for row in updated:
            return _tagged(row, response)
        for row in await storage.levels(database, [sku]):
            if "*" in etags or (row["etag"] in etags and on_hand < row["reserved"]):
                held = f"the {row['reserved']:,} held by open orders"
                raise HTTPException(409, f"on_hand: it cannot go below {held}")
        raise HTTPException(412, "If-Match: the level has another ETag, or none: read it again")

    @app.put("/stock", dependencies=admin, openapi_extra=documented(NewLevels))
    async def set_levels(request: Request) -> LevelsSet:
        """A level below what is held is refused alone."""
        wanted = (await read_body(request, NewLevels)).by_sku
        updated = {row["sku"] for row in await storage.set_levels(database, wanted)}
        refused = await storage.levels(database, list(wanted.keys() - updated))
        return LevelsSet(updated=len(updated), refused=[Level(**row) for row in refused])

    @app.post("/stock-imports", dependencies=admin, openapi_extra=documented(NewImport))
    async def start_import(request: Request) -> Import:
        """A `digest` keeps its `import_id`, unless `again` asks for a new one."""
        body = await read_body(request, NewImport)
        return Import(**await storage.start_import(database, body.digest, body.again))

    @app.put(
        "/stock-imports/{import_id}", dependencies=admin, openapi_extra=documented(ImportedLevels)
    )
    async def import_levels(import_id: UUID, request: Request) -> LevelsImported:
        """Skips a SKU that this import has set. A level below what is held leaves a shortfall."""
        wanted = (await read_body(request, ImportedLevels)).by_sku
        updated = await storage.import_levels(database, import_id, wanted)
        short = [Level(**row) for row in await storage.short_levels(database, list(wanted))]
        return LevelsImported(updated=updated, skipped=len(wanted) - updated, short=short)

    @app.post(
        "/stock/{sku:path}/adjustments", dependencies=admin, openapi_extra=documented(Adjustment)
    )
    async def adjust(sku: Sku, request: Request, response: Response) -> Level:
        """Adds `change` to `on_hand`, once for each `adjustment_id`, so no sale is overwritten."""
        body = await read_body(request, Adjustment)
        try:
            on_record = await storage.adjust(database, sku, body.adjustment_id, body.change)
        except asyncpg.CheckViolationError:
            bounds = f"between what open orders hold and {MAX_INTEGER:,}"
            raise HTTPException(409, f"change: on_hand must stay {bounds}") from None
        if on_record not in (None, body.change):
            raise HTTPException(409, f"adjustment_id: it was used for a change of {on_record}")
        return await get_level(sku, response)

    @app.get("/reservations", dependencies=token, response_model=list[Reservation])
    async def list_reservations(order_id: SagaId) -> object:
        """One for each SKU in the order."""
        return await storage.reservation(database, order_id)


def _tagged(row: asyncpg.Record, response: Response) -> Level:
    response.headers["ETag"] = row["etag"]
    return Level(**row)
