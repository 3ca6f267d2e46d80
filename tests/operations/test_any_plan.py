"""The tools on plans that they know nothing of: an app with the travel and payout examples."""

import asyncio
import json
import shlex

import pytest
from playwright.async_api import async_playwright, expect

from examples.travel import TripRequested, travel
from saga_lab.stack.prerequisites import find_chromium
from saga_ops.audit.report import run_audit
from saga_ops.trace.story import trace_order
from tests.operations.test_console import QUIET
from tests.support.operating import escalated, resolve
from tests.support.orders import body, unique
from tests.support.system import database_away, deployed, until

CARD = "tok_4242_secret"
TRIP = {"flight": "XY1", "hotel": "H1", "card": CARD, "price_minor": 900}
PAYOUT = {"account": "acme", "iban": "DE02120300000000202051", "amount_minor": 2500}


@pytest.fixture(scope="module")
async def app(infra, tmp_path_factory):
    settings = {"SAGA_APP": "tests.support.two_plans"}
    async with deployed(infra, tmp_path_factory.mktemp("app"), settings) as system:
        others = [service for service in system.app.services if service != "bank"]
        _, system.bank = await asyncio.gather(system.fleet.run(*others), system.fleet.run("bank"))
        yield system


async def start(app, plan, ending=None, **fields):
    """With `ending`, it waits until the saga has ended so."""
    fields = {"travel": TRIP, "payout": PAYOUT}[plan] | {"saga_id": unique("S")} | fields
    headers = {"Prefer": "wait=30"} if ending else None
    reply = await app.client.request(plan, "POST", f"/sagas/{plan}", fields, headers)
    assert reply.json["saga"] == (ending or "RUNNING")
    return fields["saga_id"]


async def waits(app, saga_id, *wanted, **settings):
    """For (service, event, cause). Returns the whole explanation."""
    seen = []

    async def explained():
        seen.append(waiting := (await trace_order(app.env | settings, saga_id)).waiting)
        return waiting and (waiting.service, waiting.event, waiting.cause) == wanted and waiting

    try:
        return await until(explained)
    except AssertionError:
        pytest.fail(f"the last explanation was {seen[-1]}")


async def ends(app, plan, saga_id):
    path, headers = f"/sagas/{plan}/{saga_id}", {"Prefer": "wait=30"}
    return (await app.client.request(plan, "GET", path, headers=headers)).json


async def test_a_trace_has_each_field_but_the_secrets_and_marks_compensations(app):
    saga_id = await start(app, "travel", "FAILED", card="declined")
    text = (await app.saga("trace", saga_id, COLUMNS="200")).out
    for words in (f"Saga {saga_id}", 'flight="XY1"', "card=***", "↩ SeatFreed", "card declined"):
        assert words in text
    trace = json.loads((await app.saga("trace", saga_id, "--json")).out)
    assert list(trace) == ["saga_id", "status", "saga", "waiting", "events", "notes"]
    assert trace["events"][0]["data"].items() >= (TRIP | {"card": "***"}).items()
    undos = {event["type"] for event in trace["events"] if event["compensation"]}
    assert (undos, trace["notes"]) == ({"SeatFreed", "RoomFreed"}, [])


async def test_a_signal_is_awaited_without_alarm_and_the_request_that_is_shown_gives_it(app):
    saga_id = await start(app, "payout")
    waiting = await waits(app, saga_id, "review", "PayoutApproved", "signal")
    await waits(app, saga_id, "review", "PayoutApproved", "signal", **database_away("payout"))
    status = json.loads((await app.saga("status", "--json", "--older-than-s", "0")).out)
    assert saga_id not in [holdup["example"] for holdup in status["holdups"]]

    assert f"  try    {waiting.command}" in (await app.saga("trace", saga_id)).out.splitlines()
    _, url, *_, fields = shlex.split(waiting.command)
    assert json.loads(fields) == {"approver": "..."}
    path = url.removeprefix(app.fleet.running("review")[0].url("review"))
    assert (await app.client.request("review", "POST", path, fields.encode())).status < 300
    assert (await ends(app, "payout", saga_id))["saga"] == "COMPLETED"


async def test_a_cancellation_waits_for_the_pivots_service(app):
    await app.bank.stop()
    try:
        saga_id = await start(app, "payout")
        await app.client.request("payout", "POST", f"/sagas/payout/{saga_id}/cancel")
        waiting = await waits(app, saga_id, "bank", "TransferSentSkipped", "down")
        assert waiting.detail.startswith(
            "a cancellation waits for bank to say whether TransferSent"
        )
        status = json.loads((await app.saga("status", "--json", "--older-than-s", "0")).out)
        [holdup] = status["holdups"]
        assert (status["overdue_sagas"], holdup["sagas"], holdup["service"]) == (1, 1, "bank")
    finally:
        await app.bank.start()
    assert (await ends(app, "payout", saga_id))["saga"] == "FAILED"


@pytest.mark.slow
async def test_a_refused_step_is_done_by_hand_or_abandoned(app):
    by_hand, given_up = [await start(app, "travel", flight="GROUNDED") for _ in range(2)]
    for saga_id in (by_hand, given_up):
        assert await escalated(app, "flights", saga_id, "grounded") == ["retry", "done", "abandon"]
    await waits(app, by_hand, "flights", "TicketIssued", "provider")
    assert (await run_audit(app.env)).breaches == []
    wrong = await app.saga("parked", "done", f"flights:{by_hand}", "--fields", '{"seat": "1A"}')
    assert (wrong.code, "seat: TicketIssued has no such field" in wrong.err) == (1, True)
    rehearsal = await app.saga("parked", "retry", f"flights:{by_hand}", "--dry-run")
    assert "changes escalation, status = TicketIssued DOING; calls" in rehearsal.out
    await resolve(app, "done", "flights", by_hand, "--fields", "{}")
    await resolve(app, "abandon", "flights", given_up)
    assert (await ends(app, "travel", by_hand))["saga"] == "COMPLETED"
    assert (await ends(app, "travel", given_up))["saga"] == "ABANDONED"
    await app.settled()


async def test_an_id_in_two_plans_needs_a_plan(app):
    saga_id = await start(app, "travel", "COMPLETED")
    await start(app, "payout", "FAILED", saga_id=saga_id, account="empty")
    assert "choose with --plan" in (await app.saga("trace", saga_id)).err
    trace = await trace_order(app.env, saga_id, plan="payout")
    assert {event.service for event in trace.events} <= {"payout", "ledger", "review", "bank"}


@pytest.mark.parametrize(
    ("fields", "ending", "service", "planted", "kind"),
    [
        ({"card": "declined"}, "FAILED", "hotels", "RoomHeld DONE", "leaked_hold"),
        ({"card": "declined"}, "FAILED", "billing", "Charged DONE", "pivot_not_undone"),
        ({"card": "declined"}, "FAILED", "flights", "TicketIssued DONE", "fulfilled_unconfirmed"),
        ({"hotel": None}, "COMPLETED", "flights", "SeatHeld DONE", "confirmed_unfulfilled"),
        ({}, "COMPLETED", "hotels", "RoomHeld UNDONE", "confirmed_unfulfilled"),
    ],
)
async def test_a_planted_breach_is_caught(app, fields, ending, service, planted, kind):
    saga_id = await start(app, "travel", ending, **fields)
    [(true,)] = await app.sql(
        service, "SELECT status FROM travel_steps WHERE order_id = $1", saga_id
    )
    plant = "UPDATE travel_steps SET status = $2 WHERE order_id = $1"
    await app.sql(service, plant, saga_id, planted)
    report = await run_audit(app.env)
    await app.sql(service, plant, saga_id, true)
    assert [(breach.subject, breach.kind) for breach in report.breaches] == [(saga_id, kind)]


@pytest.mark.slow
async def test_sagas_in_flight_are_no_breach(app):
    kinds = [{}, {"hotel": None}, {"hotel": "FULL"}, {"flight": "FULL"}, {"card": "declined"}]

    async def book(fields):
        for number in range(8):
            await app.client.request(
                "travel", "POST", "/sagas/travel", TRIP | fields | {"saga_id": (key := unique("S"))}
            )
            if number % 2:
                await app.client.request("travel", "POST", f"/sagas/travel/{key}/cancel")
            await ends(app, "travel", key)

    load, seen_in_flight = asyncio.gather(*map(book, kinds * 4)), 0
    while not load.done():
        report = await run_audit(app.env)
        assert report.breaches == []
        seen_in_flight += report.sagas["in_flight"]
    await load
    assert seen_in_flight
    report = json.loads((await app.saga("audit", "--json")).out)
    assert list(report) == ["ok", "sagas", "backlog", "breach_count", "breaches"]


@pytest.mark.slow
async def test_the_console_draws_each_plan_and_resolves_an_escalation(app):
    saga_id = await start(app, "travel", flight="GROUNDED")
    await escalated(app, "flights", saga_id, "grounded")
    url = (await app.fleet.console()).url("console")
    token = {"Authorization": f"Bearer {app.env['SAGA_ADMIN_TOKEN']}"}
    async with async_playwright() as driver:
        browser = await driver.chromium.launch(executable_path=find_chromium(), args=QUIET)
        page = await browser.new_page(base_url=url, extra_http_headers=token)
        await page.goto("/")
        await expect(page.locator(".box.optional")).to_contain_text("RoomHeld")
        await expect(page.locator(".box", has_text="signal")).to_contain_text("PayoutApproved")
        await expect(page.get_by_text("side by side")).to_have_count(1)
        await expect(page.get_by_role("link", name="Sandbox")).to_have_count(0)
        await page.get_by_role("link", name="Sagas", exact=True).click()
        await page.get_by_role("link", name="travel").click()
        await page.get_by_role("link", name=saga_id).click()
        await expect(page.get_by_role("heading", name="TicketIssued at flights")).to_be_visible()
        assert CARD not in await page.content()
        await page.get_by_role("link", name="Resolve it here").click()
        await page.get_by_text("Actions").click()
        await page.get_by_role("button", name="Mark as done").click()
        await expect(page.get_by_role("status")).to_contain_text("publishes TicketIssued")
        await browser.close()


async def test_secrets_are_erased_in_every_service(app):
    async def holders(saga_id):
        tables = {s: "travel_sagas" if s == "travel" else "travel_steps" for s in travel.services}
        query = "SELECT 1 FROM {} t WHERE order_id = $1 AND strpos(t::text, $2) > 0"
        return [s for s, t in tables.items() if await app.sql(s, query.format(t), saga_id, CARD)]

    named, other = [await start(app, "travel", "COMPLETED") for _ in range(2)]
    await app.caught_up()
    assert await holders(named) == travel.services
    done = await app.saga("erase", "mistyped", named)
    assert (done.code, done.err.startswith("error: mistyped")) == (1, True)
    assert (await holders(named), await holders(other)) == ([], travel.services)
    assert (await app.saga("erase", "--older-than-days", "0")).code == 0
    assert await holders(other) == []


async def test_a_saga_of_a_later_version_is_held_back(app):
    opening = TripRequested(saga_id=(saga_id := unique("S")), **TRIP)
    later = travel.terms_for(opening).model_copy(update={"version": 2})
    await app.publish(opening.model_copy(update={"saga_terms": later}), source="travel")
    await until(lambda: app.sql("flights", "SELECT 1 FROM deferred_events"))
    waiting = (await trace_order(app.env, saga_id)).waiting
    assert (waiting.cause, "version 2 of the plan travel" in waiting.detail) == ("version", True)


@pytest.mark.slow
async def test_an_extended_checkout_keeps_its_additions(infra, tmp_path):
    async with deployed(infra, tmp_path, {"SAGA_APP": "examples.loyalty"}) as shop:
        await shop.fleet.run(*(service for service in shop.app.services if service != "loyalty"))
        sku = await shop.stocked()
        order_id = (await shop.client.place(body(sku, country="AQ")))["order_id"]
        await shop.client.place(body(sku))
        await waits(shop, order_id, "loyalty", "PointsGranted", "down")
        await shop.fleet.run("loyalty")
        assert (await shop.settled()).stock["sold"] == 1
        text = (await shop.saga("trace", order_id, COLUMNS="200")).out
        for words in ("70.00 USD", "points=70", "↩ PointsRevoked"):
            assert words in text
        assert (await shop.saga("erase", order_id)).code == 0
        for service in shop.app.services:
            tables = await shop.sql(
                service, "SELECT DISTINCT tableoid::regclass::text FROM saga_state"
            )
            for (table,) in tables:
                rows = await shop.sql(
                    service, f"SELECT t::text FROM {table} t WHERE order_id = $1", order_id
                )
                assert "Example Street" not in rows[0][0]
