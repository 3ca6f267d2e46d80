"""What one replica stores, another reads back whole."""

import asyncio
from dataclasses import dataclass, field
from typing import Never

import pytest

from events import OrderConfirmed, OrderCreated
from inventory_svc import storage as stock
from inventory_svc.rules import rules as inventory
from payment_svc.calls import AuthorizationPending, Declined
from saga_runtime.decision import Call, Decision, State, replace
from saga_runtime.engine import queueing
from saga_runtime.engine.inputs import CallResult, Request
from saga_runtime.errors import BusyError
from saga_runtime.rulebook import Rulebook
from tests.support.orders import body, created
from tests.support.replicas import delivery, replica

TABLE = "CREATE TABLE notes (LIKE saga_state INCLUDING ALL, seen jsonb) INHERITS (saga_state)"


@dataclass(frozen=True, kw_only=True)
class Note(State):
    seen: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Notify(Call):
    channels: tuple[str, ...] = ("email",)


@dataclass(frozen=True)
class Count:
    name: str


rules = Rulebook("payment", Note)


@rules.on()
def notify(_: OrderCreated | AuthorizationPending, note: Note) -> Decision[Note, Notify]:
    return Decision(note, Notify(channels=("sms", "post")))


@rules.on()
def give_up(_: Declined, note: Note) -> Decision[Note, Never]:
    return Decision(replace(note, escalation="declined"))


@rules.on()
def count_in_place(request: Count, note: Note) -> Decision[Note, Never]:
    note.seen[request.name] = note.seen.get(request.name, 0) + 1
    return Decision(note)


@pytest.fixture
async def notes(system):
    await system.sql("payment", TABLE)
    async with replica(system, rules, "notes") as (writer, store):

        async def read(order_id="A"):
            return (await store.read([order_id], []))[0][order_id]

        yield writer, read


async def test_a_calls_own_fields_are_stored(notes):
    writer, read = notes
    await writer.deliver([delivery(created(body(order_id="A")))])
    assert (await read()).call == Notify(channels=("sms", "post"))


@pytest.mark.parametrize("in_one_batch", [False, True])
async def test_an_answer_does_not_settle_an_equal_call_that_was_opened_later(notes, in_one_batch):
    writer, read = notes
    await writer.deliver([delivery(created(body(order_id="A")))])
    first = await read()
    answers = [
        writer.submit(CallResult("A", outcome, first.call, first.call_version))
        for outcome in (AuthorizationPending("reference"), Declined("from a paused replica"))
    ]
    await asyncio.gather(*answers) if in_one_batch else [await answer for answer in answers]
    row = await read()
    assert (row.call, row.state.escalation) == (first.call, None)


async def test_a_dict_changed_in_place_is_written_for_its_own_order_only(notes):
    writer, read = notes
    for order_id, name in ["Ax", "Ax", "By"]:
        await writer.submit(Request(order_id, Count(name)))
    assert [(await read(order_id)).state.seen for order_id in "AB"] == [{"x": 2}, {"y": 1}]


async def test_requests_are_refused_while_too_many_wait(notes, monkeypatch):
    monkeypatch.setattr(queueing, "_MAX_WAITING", 50)
    writer, read = notes
    requests = (writer.submit(Request("A", Count("x"))) for _ in range(80))
    results = await asyncio.gather(*requests, return_exceptions=True)
    assert sum(isinstance(result, BusyError) for result in results) == 30
    assert (await read()).state.seen == {"x": 50}


async def test_only_the_latest_repeat_of_a_verdict_stays_in_the_step_log(system):
    await system.sql("inventory", "INSERT INTO stock VALUES ('X', 10, 0, 10)")
    async with replica(system, inventory, stock.TABLE, stock.STOCK) as (writer, _):
        await writer.deliver([delivery(created(body("X", order_id="A")))])
        for attempts in ([0, 1], [2, 3, 4], [10], [3, 10]):
            verdicts = [OrderConfirmed(order_id="A", attempt=attempt) for attempt in attempts]
            await writer.deliver(list(map(delivery, verdicts)))
    steps = await system.sql("inventory", "SELECT step FROM saga_step_log ORDER BY step")
    assert [step for (step,) in steps] == ["OrderConfirmed", "OrderConfirmed#10", "OrderCreated"]
    answers = await system.sql("inventory", "SELECT FROM outbox WHERE type = 'StockCommitted'")
    assert len(answers) == 6
