"""The routes that any plan gets, and the client that calls them."""

import asyncio
import json

import pytest

from saga_ops.trace.story import trace_order
from saga_runtime import Client
from saga_runtime.client import Problem
from tests.sagas.bank import GiftAsked, GiftSigned, SaleAsked, gift, sale
from tests.support.orders import unique
from tests.support.system import until

SIGNED = GiftSigned(signer="Ada", signature="secret scrawl")


@pytest.fixture
async def client(bank):
    async with Client(bank.env) as opened:
        yield opened


async def status_of(call):
    with pytest.raises(Problem) as refused:
        await call
    return refused.value.status


async def test_a_saga_starts_once_and_shows_its_facts_without_secrets(client):
    saga_id = unique("a/b ü")
    for _ in range(2):
        await client.start(sale, saga_id, SaleAsked(pin="1234"))
    ended = await client.wait(sale, saga_id, 30)
    assert (ended["saga"], ended["status"]) == ("COMPLETED", "CONFIRMED")
    assert list(ended["facts"]) == ["SaleAsked", "Debited", "Journaled", "Seated"]
    assert ended["facts"]["SaleAsked"]["card"] == ended["facts"]["SaleAsked"]["pin"] == "***"
    assert await status_of(client.start(sale, saga_id, SaleAsked(pin="4321"))) == 409
    assert await status_of(client.cancel(sale, saga_id)) == 409
    assert await status_of(client.get(sale, "nobody")) == 404
    assert await status_of(client.cancel(sale, "nobody")) == 404


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b"{}", "saga_id"),
        (b'{"saga_id": ".."}', "saga_id"),
        (b'{"saga_id": "x", "acount": "main"}', "acount"),
        (b'{"saga_id": "x", "attempt": 1}', "attempt"),
        (b'{"saga_id": "x", "saga_terms": null}', "saga_terms"),
        (b'{"saga_id": "x", "pin": "12"}', "pin"),
        (b'{"saga_id": "x", "weight": 1e999}', "weight"),
        (b"[]", "body"),
        (b"{", "body"),
    ],
)
async def test_a_bad_start_is_refused_by_name(bank, body, named):
    reply = await bank.client.request("sale", "POST", "/sagas/sale", body)
    assert (reply.status, reply.detail.partition(":")[0]) == (422, named)


async def test_sagas_are_listed_newest_first_a_page_at_a_time(bank, client):
    ids = [unique("listed") for _ in range(3)]
    for saga_id in ids:
        await client.start(sale, saga_id, SaleAsked())
    first = await bank.client.call("sale", "GET", "/sagas/sale?limit=2")
    second = await bank.client.call("sale", "GET", f"/sagas/sale?limit=1&after={first['next']}")
    assert [each["saga_id"] for each in first["sagas"] + second["sagas"]] == ids[::-1]


async def test_a_signal_right_after_the_start_counts_once(client):
    async def sign(saga_id):
        await client.start(gift, saga_id, GiftAsked(card="tok"))
        await client.signal(gift, saga_id, SIGNED)
        return await client.wait(gift, saga_id, 30)

    ids = [unique("gift") for _ in range(20)]
    assert {each["saga"] for each in await asyncio.gather(*map(sign, ids))} == {"COMPLETED"}
    await client.signal(gift, ids[0], SIGNED)
    other = GiftSigned(signer="Eve", signature="")
    assert await status_of(client.signal(gift, ids[0], other)) == 409
    assert await status_of(client.refuse(gift, ids[0], GiftSigned, "no")) == 409


async def test_a_signal_can_refuse_and_can_come_too_late(bank, client):
    refused, cancelled = unique("gift"), unique("gift")
    for saga_id in (refused, cancelled):
        await client.start(gift, saga_id, GiftAsked(card="tok"))
    await bank.client.call(
        "seats", "POST", f"/sagas/gift/{refused}/signals/Refusal", {"reason": "forged"}
    )
    await client.refuse(gift, refused, GiftSigned, "forged")
    ended = await client.wait(gift, refused, 30)
    assert (ended["saga"], ended["failed_step"], ended["reason"]) == ("FAILED", "seats", "forged")
    await client.cancel(gift, cancelled)
    assert (await client.wait(gift, cancelled, 30))["saga"] == "FAILED"
    assert await status_of(client.signal(gift, cancelled, SIGNED)) == 409


async def test_a_signal_for_no_saga_is_not_found(client):
    assert await status_of(client.signal(gift, "nobody", SIGNED)) == 404


@pytest.mark.parametrize(
    ("service", "path", "status", "words"),
    [
        ("gift", "/sagas/gift/A/signals/GiftSigned", 404, "post GiftSigned to the seats service"),
        ("seats", "/sagas/gift/A/signals/Signed", 404, "GiftSigned (at the seats service)"),
        ("gift", "/sagas/gfit", 404, "no such plan; choose from"),
        ("seats", "/sagas/gift", 404, "send this to the gift service"),
        ("gift", "/sagas/gift/A", 405, "a saga is read with GET"),
    ],
)
async def test_a_misdirected_request_is_told_where_to_go(bank, service, path, status, words):
    reply = await bank.client.request(service, "POST", path, {})
    assert (reply.status, words in reply.detail) == (status, True)


async def test_a_cancellation_waits_for_an_unsettled_call_that_no_operator_can_resolve(
    bank, client, tmp_path
):
    async def waits_for_the_call():
        waiting = (await trace_order(bank.env, saga_id)).waiting
        return waiting and waiting.event == "the outcome of GiftNoted"

    saga_id, back_up = unique("gift"), tmp_path / "back-up"
    await client.start(gift, saga_id, GiftAsked(card="tok", down_until_file=str(back_up)))
    try:
        await client.cancel(gift, saga_id)
        await until(waits_for_the_call)
        retry = ("ledger", "POST", f"/escalations/{saga_id}/retry", {"operator": "ada"})
        assert "retries it by itself" in (await bank.client.request(*retry, admin=True)).detail
    finally:
        back_up.touch()
    assert (await client.wait(gift, saga_id, 30))["saga"] == "FAILED"
    detail = (await bank.client.request(*retry, admin=True)).detail
    assert detail == "saga_id: this service has not escalated that saga"


async def test_two_plans_share_a_service_and_an_id_and_are_erased_apart(bank, client):
    async def stored(service, table):
        sql = f"SELECT facts FROM {table} WHERE order_id = $1"
        return json.dumps(json.loads((await bank.sql(service, sql, saga_id))[0][0]))

    saga_id = unique("both")
    await client.start(sale, saga_id, SaleAsked(card="secret card", pin="9731"))
    await client.start(gift, saga_id, GiftAsked(card="secret card"))
    assert (await client.wait(sale, saga_id, 30))["saga"] == "COMPLETED"
    assert await status_of(bank.client.erase("gift", {"saga_id": saga_id})) == 409
    assert await status_of(bank.client.erase("seats", {"saga_id": saga_id, "plan": "gift"})) == 422
    assert saga_id not in (await bank.client.erase("gift", {"older_than_days": 0}))["saga_ids"]
    await client.signal(gift, saga_id, SIGNED)
    ended = await client.wait(gift, saga_id, 30)
    assert ended["facts"]["GiftNoted"]["key"].endswith(f"/{saga_id}/GiftNoted#0")

    for plan in ("sale", "gift"):
        assert "secret" in await stored("seats", f"{plan}_steps")
        answer = await bank.client.erase(plan, {"saga_id": saga_id})
        assert answer == {"erased": 1, "next": None, "saga_ids": [saga_id]}
        left = await stored(plan, f"{plan}_sagas")
        for service in ("ledger", "seats"):
            passed_on = {"saga_ids": answer["saga_ids"], "plan": plan}
            erased = [(await bank.client.erase(service, passed_on))["erased"] for _ in range(2)]
            assert erased == [1, 0]
            left += await stored(service, f"{plan}_steps")
        assert "secret" not in left
        assert "9731" not in left.replace(saga_id, "")
    assert await client.get(gift, saga_id) == ended
    for guess in ("secret card", "another card"):
        assert await status_of(client.start(gift, saga_id, GiftAsked(card=guess))) == 409
    assert (await client.get(sale, saga_id))["facts"]["SaleAsked"]["account"] == "main"
