"""What the plan's own service does for clients: start, show, list and cancel sagas."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from fastapi import HTTPException, Request, Response
from pydantic import Field, TypeAdapter
from pydantic_core import to_json

from saga_runtime.engine import inputs
from saga_runtime.kafka.decoding import valid_traceparent
from saga_runtime.participant import Participant
from saga_runtime.postgres.paging import newest_first
from saga_runtime.postgres.tables import IS_OVERDUE
from saga_runtime.protocol.owner import Owner
from saga_runtime.protocol.rows import ERASED, Cancel, SagaRow, Start, Status
from saga_runtime.serving.admission import RECOUNT_S, Admission
from saga_runtime.serving.endings import Endings
from saga_runtime.serving.outcomes import Outcomes
from saga_runtime.settings import DriverSettings, Environment

MAX_WAIT_S = 60
_WAIT = re.compile(r'(?:^|,)\s*wait\s*=\s*"?(\d{1,9}(?:\.\d+)?)', re.IGNORECASE)
PREFER = {
    "parameters": [
        {
            "name": "Prefer",
            "in": "header",
            "schema": {"type": "string", "examples": ["wait=10"]},
            "description": f"`wait=N` answers when the saga ends, or after N (≤ {MAX_WAIT_S}) s",
        }
    ]
}


class DeskSettings(DriverSettings):
    max_backlog: int = Field(100_000, ge=1, le=10**9)


class Desk[R: SagaRow, View: Mapping[str, Any]]:
    """`view` is given a row, and whether it is past its deadline and still undecided.

    The row may hold only its id, status, saga, unwinding and history, and the `columns` named here.
    """

    def __init__(
        self,
        env: Environment,
        service: Participant[Any],
        owner: Owner[R],
        view: Callable[[R, bool], View],
        columns: Collection[str],
    ) -> None:
        self._noun, self._table, self._view, self._columns = owner.noun, owner.table, view, columns
        self._database = service.database
        self._writer = service.writer_of(owner.plan)
        self._parse = TypeAdapter[R](owner.row_type).validate_json
        summary = _summary({*columns, "history"})
        self._find = f"SELECT {summary} FROM {owner.table} WHERE order_id = ANY($1)"
        its = f"_{owner.plan.name}" * bool(owner.plan.parent)  # as the service has two desks then
        self._endings = Endings(service.database, f"saga_ended{its}", self.find, view)
        settings = DeskSettings.read(env)
        self._driver = settings.driver
        self._admission = Admission(service.database, owner.table, settings.max_backlog)
        self._writer.on_commit += [self._endings.on_commit, self._admission.on_commit]
        if not owner.plan.parent:
            self._writer.on_commit.append(Outcomes(service.metrics, owner).on_commit)
        for loop in (self._endings, self._admission):
            loop.pulse.loop += f" of {owner.table}" * bool(its)
            service.add_source(loop)

    async def start(self, saga_id: str, start: Start, request: Request) -> Response:
        traceparent = valid_traceparent(request.headers.get("traceparent"))
        start = replace(start, has_room=self._admission.has_room, driver=self._driver)

        async def store() -> View:
            item = inputs.Request(saga_id, start, start.size_bytes, traceparent)
            row, noun = await self._writer.submit(item), self._noun
            if not row.status:
                detail = f"too many {noun}s are waiting; send this one again later"
                raise HTTPException(503, detail, {"Retry-After": str(RECOUNT_S)})
            if row.fingerprint == ERASED:
                raise HTTPException(409, f"{noun}_id: it is that of an ended {noun}, now erased")
            if row.fingerprint != start.fingerprint:
                cure = ", and it has failed: send each new attempt under a new id"
                detail = f"{noun}_id: a different {noun} already has this id"
                raise HTTPException(409, detail + cure * (row.status is Status.CANCELLED))
            return self._view(row, False)

        shown = await self._endings.after(store(), saga_id, _wait_s(request))
        return Response(to_json(shown), 202, media_type="application/json")

    async def show(self, saga_id: str, request: Request) -> View:
        async def read() -> View:
            for shown in (await self.find([saga_id])).values():
                return shown
            raise self._unknown()

        return await self._endings.after(read(), saga_id, _wait_s(request))

    async def cancel(self, saga_id: str, request: Request) -> View:
        async def store() -> View:
            row = await self._writer.submit(inputs.Request(saga_id, Cancel()))
            if not row.status:
                raise self._unknown()
            if row.status is Status.CONFIRMED:
                raise HTTPException(409, f"too late: the {self._noun} is already confirmed")
            return self._view(row, False)

        return await self._endings.after(store(), saga_id, _wait_s(request))

    async def page(
        self, status: Status | None, after: str | None, limit: int, **equal: str
    ) -> tuple[list[View], str | None]:
        """Newest first, and the `after` of the next page. Facts and steps are left out.

        `equal` has values that columns must have. The table needs an index for those.
        """
        if after and not await self.find([after]):
            raise HTTPException(422, f"after: no such {self._noun}")
        sql = newest_first(self._table, _summary(set(self._columns) - {"facts"}), equal)
        statuses = [status] if status else list(Status)
        found = await self._views(sql, statuses, after or "", limit + 1, *equal.values())
        ids = list(found)
        return [found[each] for each in ids[:limit]], ids[limit - 1] if ids[limit:] else None

    async def find(self, saga_ids: Collection[str]) -> Mapping[str, View]:
        return await self._views(self._find, saga_ids)

    async def _views(self, sql: str, *args: object) -> dict[str, View]:
        return {
            (row := self._parse(stored)).order_id: self._view(row, bool(is_overdue))
            for stored, is_overdue in await self._database.fetch(sql, *args)
        }

    def _unknown(self) -> HTTPException:
        return HTTPException(404, f"{self._noun}_id: no such {self._noun}")


def _summary(columns: Collection[str]) -> str:
    names = ("order_id", "status", "saga", "unwinding", *sorted(columns))
    pairs = ", ".join(f"'{name}', {name}" for name in names)
    return f"json_build_object({pairs}), status = 'PENDING' AND {IS_OVERDUE}"


def _wait_s(request: Request) -> float:
    """RFC 7240 asks that a preference which is not understood be ignored."""
    asked = _WAIT.search(",".join(request.headers.getlist("prefer")))
    return min(float(asked[1]), MAX_WAIT_S) if asked else 0
