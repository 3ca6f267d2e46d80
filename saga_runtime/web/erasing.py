"""The route that erases addresses from finished orders."""

from typing import Self

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, Field, model_validator

from saga_runtime.postgres.database import Database
from saga_runtime.values import SagaId
from saga_runtime.web.bodies import Body, documented, read_body

_PAGE = "SELECT order_id FROM {table} WHERE order_id > $1 ORDER BY order_id LIMIT 2000"
_ERASE = """
    WITH erased AS (
        UPDATE {table} SET ship_to = NULL, version = version + 1
        WHERE order_id = ANY($1) AND ship_to IS NOT NULL AND {is_finished}
          AND updated_at <= now() - $2::float8 * interval '1 day'
        RETURNING 1)
    SELECT count(*) FROM erased
"""


class Erasure(Body):
    order_id: SagaId | None = None
    older_than_days: float | None = Field(None, ge=0, le=36_500)
    after: SagaId | None = None

    @model_validator(mode="after")
    def _names_what_to_erase(self) -> Self:
        if (self.order_id is None) == (self.older_than_days is None):
            raise ValueError("give either order_id or older_than_days")
        return self


class Erased(BaseModel):
    erased: int
    next: str | None = None


def erasure_routes(database: Database, table: str, is_finished: str) -> APIRouter:
    """`is_finished` is an SQL condition on `table`, which has a `ship_to` column."""
    router = APIRouter()
    erase = _ERASE.format(table=table, is_finished=is_finished)

    @router.post("/erasures", openapi_extra=documented(Erasure))
    async def erase_addresses(request: Request) -> Erased:
        """One order's, or by age a page at a time: pass `next` as `after` until it is null."""
        body = await read_body(request, Erasure)
        if body.order_id:
            sql = f"SELECT {is_finished} FROM {table} WHERE order_id = $1"
            if (can_erase := await database.fetch_value(sql, body.order_id)) is None:
                raise HTTPException(404, "order_id: no such order")
            if not can_erase:
                raise HTTPException(409, "order_id: its saga is still running")
            return Erased(erased=await database.fetch_value(erase, [body.order_id], 0))
        page = [row[0] for row in await database.fetch(_PAGE.format(table=table), body.after or "")]
        erased = await database.fetch_value(erase, page, body.older_than_days)
        return Erased(erased=erased, next=page[-1] if page else None)

    return router
