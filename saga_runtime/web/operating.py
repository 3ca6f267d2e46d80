"""The routes by which operators deal with parked events and escalations."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Path, Request
from pydantic import BaseModel, ConfigDict, ValidationError

from saga_runtime.decision import State
from saga_runtime.engine import inputs
from saga_runtime.engine.batch import Batch
from saga_runtime.engine.counts import Counts
from saga_runtime.engine.inbox import Inbox
from saga_runtime.engine.parking import ParkedEvents
from saga_runtime.engine.writer import Writer
from saga_runtime.errors import RefusedError, describe
from saga_runtime.postgres.store import Store
from saga_runtime.protocol.rows import Progress, SagaRow
from saga_runtime.resolutions import Abandon, MarkDone, Resolution, Retry
from saga_runtime.values import MAX_INTEGER, SagaId, printable
from saga_runtime.web.bodies import Body, documented, invalid, read_body
from saga_runtime.web.texts import OptionalText, RequiredText

Verb = Literal["retry", "done", "abandon"]


class Signed(Body):
    operator: RequiredText
    note: OptionalText = ""
    dry_run: bool = False


class Resolving(Signed):
    """Any other field is one of the step's fact, for `done`. A subclass may add corrections."""

    model_config = ConfigDict(extra="allow")

    def as_message(self, verb: Verb) -> Resolution:
        fields = self.model_dump(mode="json", exclude=set(Signed.model_fields), exclude_none=True)
        if verb == "abandon" and fields:
            raise HTTPException(422, f"{min(fields)}: `abandon` takes no fields")
        if verb == "abandon":
            return Abandon()
        return Retry(fields) if verb == "retry" else MarkDone(fields)

    def action_name(self, verb: Verb) -> str:
        """For the record of operators' actions."""
        return verb


class Effects(BaseModel):
    """What the action does, or in a dry run would do."""

    changes: list[str] = []  # no values but the status, as one may be an address
    publishes: list[str] = []
    calls: str | None = None
    followers_applied: int = 0


def operator_routes(inbox: Inbox, parked: ParkedEvents, resolving: type[Resolving]) -> APIRouter:
    router = APIRouter()

    @router.post("/parked/{parked_id}/{verb}", openapi_extra=documented(Signed))
    async def handle_parked_event(
        parked_id: Annotated[int, Path(ge=1, le=MAX_INTEGER)],
        verb: Literal["retry", "discard"],
        request: Request,
    ) -> Effects:
        """Then the events that waited behind it are applied, in order."""
        body = await read_body(request, Signed)
        if not (event := await parked.next_in_line(parked_id)):
            raise HTTPException(404, "parked_id: no such event is parked")
        is_retry = verb == "retry"
        store = inbox.writer_for(event.record).store
        effects = await _rehearse(store, parked.as_input(event)) if is_retry else Effects()
        if not body.dry_run:
            action = inputs.Action(verb, body.operator, body.note)
            await (parked.retry if is_retry else parked.remove)(event, action)
            effects.followers_applied = await parked.release_followers(event.order_id)
        return effects

    @router.post("/escalations/{saga_id:path}/{verb}", openapi_extra=documented(resolving))
    async def resolve_escalation(saga_id: SagaId, verb: Verb, request: Request) -> Effects:
        body = await read_body(request, resolving)
        message = body.as_message(verb)
        store = (writer := await _escalating(inbox, saga_id)).store
        given = [name for name, value in (body.model_extra or {}).items() if value is not None]
        if given and not (verb == "done" and store.rules.state is Progress):
            name, service = printable(min(given)), store.rules.service
            raise HTTPException(422, f"{name}: the {service} service does not take it with {verb}")
        refusal = RefusedError(
            f"`{verb}` does not apply, or not while a provider call is unsettled"
        )
        if type(message) not in store.rules.rules:
            raise refusal
        item = inputs.Request(
            saga_id,
            message,
            action=inputs.Action(body.action_name(verb), body.operator, body.note),
        )
        try:
            effects = await _rehearse(store, item)
        except RefusedError as error:
            if verb == "done" and isinstance(cause := error.__cause__, ValidationError):
                raise invalid(cause) from None
            if given and isinstance(error.__cause__, RefusedError):  # the fact has no such field
                raise HTTPException(422, describe(error.__cause__)) from None
            raise
        if not body.dry_run:
            await writer.submit(item)
        if not item.had_effect:
            raise refusal
        return effects

    return router


async def _escalating(inbox: Inbox, saga_id: str) -> Writer[Any]:
    """The writer of the plan in which this saga is escalated."""
    noun = inbox.writers[0].store.noun
    detail = f"{noun}_id: this service has not escalated that {noun}"
    for writer in inbox.writers:
        row = (await writer.store.read([saga_id], []))[0][saga_id]
        if row.state.escalation:
            return writer
        if row.call:
            detail = (
                f"the call for {type(row.call).__name__} has no final answer yet: the service"
                " retries it by itself, and it cannot be resolved by hand while it is unsettled"
            )
    raise HTTPException(404, detail)


async def _rehearse[S: State](store: Store[S], item: inputs.Input) -> Effects:
    """It runs no `Transaction` handler: one shows as a call."""
    keys = set(store.rules.counters_for(item.message))
    while True:
        rows, available = await store.read([item.order_id], keys)
        counts = Counts(available, keys if store.counters else None)
        row, batch = rows[item.order_id], Batch(store.rules, rows, counts)
        before, call_before = vars(row.state), row.call
        try:
            batch.apply(item)
        except Exception as fault:
            if not counts.unread:
                raise RefusedError(f"it fails: {describe(fault)}") from fault
        if not counts.unread:
            break
        keys |= counts.unread
    return Effects(
        changes=[
            f"{name} = {value}" if name == "status" else name
            for name, value in vars(row.state).items()
            if value != before[name] and not _is_bookkeeping(row.state, name)
        ],
        publishes=[envelope.type for envelope in batch.outbox],
        calls=type(row.call).__name__ if row.call != call_before else None,
    )


def _is_bookkeeping(state: State, field: str) -> bool:
    """Whether the field is the runtime's own, and so means nothing to an operator."""
    if type(state) in (Progress, SagaRow):
        return field not in ("status", "saga", "escalation")
    return field in ("terms", "facts")
