"""The route that erases secrets from sagas that have ended.

Only the plan's own service knows which have. It names them, and `saga erase` passes that on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, Field, model_validator
from pydantic_core import from_json, to_json

from saga_runtime.erasure import erased_facts
from saga_runtime.facts import Terms
from saga_runtime.postgres.database import Database
from saga_runtime.protocol.base import Member
from saga_runtime.protocol.owner import Owner
from saga_runtime.protocol.rows import ERASED
from saga_runtime.values import SagaId
from saga_runtime.web.bodies import Body, documented, read_body

_PAGE = 1000
_FACTS_AT_ONCE = 50  # as each row's may be large


@dataclass(frozen=True)
class Erasable:
    """What a table of its own shape has to erase, beside its facts."""

    columns: tuple[str, ...] = ()  # they are set to null
    has_ended: str | None = None  # an SQL condition, if its rows show that their saga is over


class Erasure(Body):
    plan: str | None = Field(None, description="Needed for a service that is in several plans")
    saga_id: SagaId | None = None
    order_id: SagaId | None = Field(None, description="Another name for `saga_id`")
    saga_ids: list[SagaId] | None = Field(
        None, max_length=2 * _PAGE, description="Those that the plan's own service answered with"
    )
    older_than_days: float | None = Field(None, ge=0, le=36_500)
    after: SagaId | None = None

    @model_validator(mode="after")
    def _names_what_to_erase(self) -> Self:
        if [self.saga_id, self.order_id, self.saga_ids, self.older_than_days].count(None) != 3:
            raise ValueError("give one of saga_id, order_id, saga_ids and older_than_days")
        return self


class Erased(BaseModel):
    erased: int
    next: str | None = None
    saga_ids: list[str]  # all that it found ended, even those that were erased before


class Eraser:
    def __init__(self, database: Database, member: Member[Any], own: Erasable) -> None:
        self.plan = member.plan
        self.is_owner = isinstance(member, Owner)
        self._database, self._member, self._table = database, member, member.table
        self._columns = own.columns
        self._has_ended = "saga <> 'RUNNING'" if self.is_owner else own.has_ended

    async def erase(self, asked: Erasure) -> Erased:
        following = None
        if asked.saga_ids is not None:
            ended = await self._ended(asked.saga_ids, self._has_ended or "call IS NULL")
            if running := await self._ended(set(asked.saga_ids) - set(ended), "true"):
                await self._erase(ended)
                raise HTTPException(409, f"saga_ids: {running[0]} is still running here")
        elif not self._has_ended:
            cure = f"ask the {self.plan.owner} service, and send its `saga_ids` here"
            raise HTTPException(422, f"saga_ids: this service cannot tell what has ended: {cure}")
        elif saga_id := asked.saga_id or asked.order_id:
            noun = "saga" if asked.saga_id else "order"
            if not await self._ended([saga_id], "true"):
                raise HTTPException(404, f"{noun}_id: no such {noun}")
            if not (ended := await self._ended([saga_id], self._has_ended)):
                its = "it" if asked.saga_id else "its saga"
                raise HTTPException(409, f"{noun}_id: {its} is still running")
        else:
            page = await self._database.fetch(
                f"SELECT order_id, {self._has_ended}"
                " AND updated_at <= now() - $2::float8 * interval '1 day'"
                f" FROM {self._table} WHERE order_id > $1 ORDER BY order_id LIMIT {_PAGE}",
                asked.after or "",
                asked.older_than_days,
            )
            ended = [saga_id for saga_id, is_due in page if is_due]
            following = page[-1][0] if page else None
        return Erased(erased=await self._erase(ended), next=following, saga_ids=ended)

    async def _ended(self, saga_ids: Any, condition: str) -> list[str]:
        sql = f"SELECT order_id FROM {self._table} WHERE order_id = ANY($1) AND {condition}"
        return [row[0] for row in await self._database.fetch(sql, saga_ids)]

    async def _erase(self, saga_ids: Sequence[str]) -> int:
        """A new version keeps a replica from writing back what it has cached."""
        erased = set[str]()
        update = f"UPDATE {self._table} SET version = version + 1,"
        if columns := self._columns:
            rows = await self._database.fetch(
                f"{update} {', '.join(f'{name} = NULL' for name in columns)}"
                f" WHERE order_id = ANY($1) AND num_nonnulls({', '.join(columns)}) > 0"
                " RETURNING order_id",
                saga_ids,
            )
            erased |= {row[0] for row in rows}
        # With the digest of the request, a short secret could still be found by guessing.
        digest = f"fingerprint = '{ERASED}'," if self.is_owner and not self._columns else ""
        with_facts = await self._ended(saga_ids, "facts IS NOT NULL")
        for start in range(0, len(with_facts), _FACTS_AT_ONCE):
            if changes := await self._changes(with_facts[start : start + _FACTS_AT_ONCE]):
                await self._database.fetch(
                    f"{update} {digest} facts = facts || ($1::jsonb -> order_id)"
                    " WHERE order_id = ANY($2)",
                    to_json(changes).decode(),
                    changes.keys(),
                )
                erased |= changes.keys()
        return len(erased)

    async def _changes(self, saga_ids: Sequence[str]) -> dict[str, dict[str, str]]:
        sql = f"SELECT order_id, terms, facts FROM {self._table} WHERE order_id = ANY($1)"
        routes, changes = self._member.routes, {}
        for saga_id, stored_terms, facts in await self._database.fetch(sql, saga_ids):
            terms = Terms.model_validate_json(stored_terms) if stored_terms else None
            # For a newer version it raises: only code that has it knows what is secret.
            version = self.plan if not terms or routes.is_retired(terms) else routes.of(terms).plan
            if changed := erased_facts(version, from_json(facts)):
                changes[saga_id] = changed
        return changes


def erasure_routes(erasers: Sequence[Eraser]) -> APIRouter:
    router = APIRouter()

    @router.post("/erasures", openapi_extra=documented(Erasure))
    async def erase_secrets(request: Request) -> Erased:
        """By id, or by age a page at a time: pass `next` as `after` until it is null."""
        asked = await read_body(request, Erasure)
        fitting = [each for each in erasers if asked.plan == each.plan.name]
        if not asked.plan:
            fitting = [each for each in erasers if not each.plan.parent]
        if len(fitting) > 1 and asked.saga_ids is None:
            fitting = [each for each in fitting if each.is_owner]
        if len(fitting) != 1:
            names = ", ".join(each.plan.name for each in erasers)
            raise HTTPException(422, f"plan: give one of {names}")
        return await fitting[0].erase(asked)

    return router
