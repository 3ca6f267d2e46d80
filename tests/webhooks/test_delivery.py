"""Webhooks of running services, through a receiver's outages, crashes, restores and upgrades."""

import asyncio
import json
import ssl
import time
from collections import Counter

import pytest
import trustme
from aiohttp import web

from checkout import SERVICES
from events.plan import checkout
from examples.payout import PayoutRequested, payout
from examples.travel import travel
from order_svc.service import build
from saga_cli.standin import StandIn
from saga_runtime import Client, PlanError
from saga_runtime.webhooks.sender import MAX_IN_FLIGHT
from tests.recovery.restoring import at_rest, backed_up, recovered
from tests.support.orders import ADDRESS, body
from tests.support.released import Release
from tests.support.system import database_away, deployed, until
from tests.support.traffic import STOCK, flows, load, logs, metric, place, run_patched
from tests.support.webhooks import PASSWORD, QUERY, Inbox, all_delivered, never, waiting

slow = pytest.mark.slow
ADD_WAITING = """
    INSERT INTO saga_webhooks (id, saga_id, type, data, created_at, due_at)
    SELECT $1 || n, $1 || n, 'saga.completed', json_build_object('saga_id', $1 || n), at, at
    FROM generate_series(1, $2) n, LATERAL (SELECT now() - $3::int * interval '1 day') age (at)
"""


@pytest.fixture
async def inbox():
    async with Inbox() as receiver:
        yield receiver


async def health(system, service="order"):
    done = await system.saga("status", "--json")
    return done.code, json.loads(done.out)["services"][service]


async def test_a_shop_hears_of_3d_secure_and_of_each_ending(system, inbox):
    async def refuse_each_once(post):
        is_first = [each.id for each in inbox.posts].count(post.id) == 1
        return web.Response(status=500 if is_first else 200)

    inbox.answer = refuse_each_once
    async with StandIn() as providers:
        services = await system.run_all(env=providers.env | inbox.env)
        sku = await system.stocked()
        challenged = body(
            sku, order_id='Заказ "1".', payment_method="pm_card_threeDSecure2Required"
        )
        unserved = body(sku, order_id="unserved", country="AQ")
        await asyncio.gather(*map(system.client.place, (challenged, unserved)))

        challenge = await inbox.takes(order_id := challenged["order_id"], "payment.requires_action")
        assert challenge.payload["data"] == {
            "plan": "order",
            "saga_id": order_id,
            "order_id": order_id,
            "amount_minor": 7000,
            "currency": "USD",
        }
        [payment] = await system.client.payments(order_id)
        providers.stripe.authenticate(payment["client_secret"])
        failed = await inbox.takes("unserved", "saga.failed")
        inbox.answer = 204
        completed = await inbox.takes(order_id, "saga.completed")

    for post in (completed, failed):
        data = post.payload["data"]
        order = await system.client.order(data["saga_id"])
        assert data["outcome"] == order["saga"]
        for field in ("failed_step", "reason", "compensations_run"):
            assert data[field] == order[field]
    assert failed.payload["data"]["failed_step"] == "shipping"
    assert [(post.id, post.body) for post in inbox.about("unserved")] == [
        (failed.id, failed.body)
    ] * 2
    await asyncio.gather(all_delivered(system), all_delivered(system, "payment"))
    assert len({post.id for post in inbox.posts}) == 3
    assert sum(post.is_taken for post in inbox.posts) == 3
    told = services.output() + "".join(post.body.decode() for post in inbox.posts)
    assert "the receiver answered 500" in told
    private = (PASSWORD, QUERY, inbox.secret, payment["client_secret"], ADDRESS["line1"], "pm_card")
    assert not [text for text in private if text in told]


def test_without_a_url_nothing_is_wired_up():
    env = database_away("order") | {"SAGA_KAFKA_BOOTSTRAP": "127.0.0.1:1"}
    env |= {"SAGA_API_TOKEN": "a" * 32, "SAGA_ADMIN_TOKEN": "b" * 32}
    off, on = build(env), build(env | Inbox().env)
    off.webhooks.add_fields(checkout, lambda _: {})
    assert (bool(off.store.notices), bool(on.store.notices)) == (False, True)
    assert {p.loop for p in on.pulses} - {p.loop for p in off.pulses} == {"webhooks"}
    with pytest.raises(PlanError, match="webhook for travel"):
        off.webhooks.add_fields(travel, lambda _: {})


@slow
async def test_a_receiver_is_down(system, inbox):
    """It hangs, then refuses, and then is back."""
    hanging, most_at_once = set(), 0

    async def hang(post):
        nonlocal most_at_once
        hanging.add(post.id)
        most_at_once = max(most_at_once, len(hanging))
        try:
            await never(post)
        finally:
            hanging.remove(post.id)

    inbox.answer = hang
    services = await system.run_all(env=inbox.env)
    sku = await system.stocked(STOCK)
    order_ids = [*await flows(system, sku), *await flows(system, sku), *await flows(system, sku)]
    assert len(await waiting(system)) == len(order_ids)

    inbox.answer = 500

    async def all_fail():
        assert (await system.client.health("order"))["status"] == "ok"
        return await metric(system, "order", "saga_webhooks_failing") == len(order_ids)

    await until(all_fail, 90)
    assert most_at_once == MAX_IN_FLIGHT
    code, order = await health(system)
    assert (code, order["webhooks"]["waiting"], order["vitals"]["stalls"]) == (1, 60, {})
    shown = (await system.saga("status")).out
    assert "webhooks: 60 undelivered, as the receiver answered 500" in " ".join(shown.split())
    assert await metric(system, "order", "saga_webhooks_oldest_seconds") > 0
    assert services.output().count("a webhook failed") < 5  # of 180 or more failures

    inbox.answer = 204
    await system.sql("order", "UPDATE saga_webhooks SET due_at = now()")
    await all_delivered(system)
    assert {p.payload["data"]["saga_id"] for p in inbox.posts if p.is_taken} == set(order_ids)
    assert await metric(system, "order", "saga_webhooks_total") >= len(order_ids)
    assert (await health(system))[0] == 0


@slow
async def test_a_dead_receiver_causes_bounded_work_and_a_bounded_table(system, inbox):
    inbox.answer = 500
    await system.sql("order", ADD_WAITING, "expired", 1200, 31)
    await system.sql("order", ADD_WAITING, "kept", 50_000, 29)
    started_at = time.monotonic()
    order = await system.fleet.run("order", env=inbox.env)

    async def has_gone_on():
        return len(inbox.posts) > 4 * MAX_IN_FLIGHT

    await until(has_gone_on)
    assert len(inbox.posts) <= MAX_IN_FLIGHT * (time.monotonic() - started_at + 1)
    await logs(order, "webhook expired undelivered")
    assert Counter(row["id"][0] for row in await waiting(system)) == {"k": 50_000}
    assert order.output().count("webhook expired undelivered") == 1200
    assert "10,000 or more undelivered" in " ".join((await system.saga("status")).out.split())


@slow
async def test_two_replicas_send_each_once_and_a_killed_one_loses_none(system, inbox):
    first = await system.run_all(env=inbox.env)
    second = await system.fleet.run("order", env=inbox.env)
    sku = await system.stocked(STOCK)
    calm = await place(system, sku, 200)
    await system.settled()
    await all_delivered(system)
    assert Counter(post.payload["data"]["saga_id"] for post in inbox.posts) == Counter(calm)
    for replica in (first, second):
        assert await metric(system, "order", "saga_webhooks_total", replica)

    async def both_are_sending():
        return len(inbox.posts) >= len(calm) + 2 * MAX_IN_FLIGHT

    inbox.answer = never
    async with load(system, sku) as placed:
        await until(both_are_sending)
        await second.kill()
        inbox.answer = 204
    await system.settled(120)
    await all_delivered(system)
    assert {p.payload["data"]["saga_id"] for p in inbox.posts if p.is_taken} == {*calm, *placed}
    assert len({(post.id, post.body) for post in inbox.posts}) == len(calm) + len(placed)


@slow
async def test_a_kill_right_after_the_commit_that_ends_a_saga_loses_nothing(system, inbox):
    patch = """
import os
from saga_runtime.webhooks.sender import Sender
Sender.on_commit = lambda _, batch: batch.has_webhooks and os.kill(os.getpid(), 9)
"""
    system.env |= inbox.env
    doomed = await run_patched(system, patch, "run", *SERVICES, serves=SERVICES)
    await system.client.place(body(await system.stocked(), order_id="O"))
    assert await asyncio.wait_for(doomed.wait(), 30) == -9
    assert (len(await waiting(system)), inbox.posts) == (1, [])
    await system.run_all()
    await inbox.takes("O", "saga.completed")


@slow
async def test_a_stop_waits_for_an_answer_that_is_on_its_way(system, inbox):
    async def stop_then_answer(_):
        stopping.append(asyncio.create_task(order.stop()))
        await asyncio.sleep(0.3)
        return web.Response()

    inbox.answer, stopping = stop_then_answer, []
    order = await system.fleet.run("order", env=inbox.env)
    await system.sql("order", ADD_WAITING, "S", 1, 0)
    await inbox.takes("S1", "saga.completed")
    await asyncio.gather(*stopping)
    assert (order.returncode, await waiting(system)) == (0, [])


@slow
@pytest.mark.parametrize("driver", ["choreography", "orchestration"])
async def test_a_recovery_sends_again_under_the_same_ids(infra, tmp_path, inbox, driver):
    async with deployed(infra, tmp_path, inbox.env | {"SAGA_DRIVER": driver}) as system:
        services = await system.run_all()
        sku = await system.stocked()
        await flows(system, sku)
        await at_rest(system)
        await all_delivered(system)
        backups = await backed_up(infra, system, tmp_path, ["order"])
        inbox.posts.clear()
        for kind in ({}, {"country": "AQ"}, {"payment_method": "pm_card_declined"}):
            await place(system, sku, 3, **kind)
        await at_rest(system)
        await all_delivered(system)
        await services.stop()
        sent = {post.id: post.payload["data"] for post in inbox.posts}
        inbox.posts.clear()

        await backups["order"].restore()
        await recovered(system, "order", "--dry-run")
        assert not await waiting(system)
        await recovered(system, "order")
        await system.run_all()
        await all_delivered(system)
        assert len(sent) == 9
        assert {post.id: post.payload["data"] for post in inbox.posts} == sent


@slow
async def test_a_replica_of_the_first_release_runs_beside_one_that_sends(system, inbox, tmp_path):
    await system.sql("order", ADD_WAITING, "waiting", 1, 0)
    release = Release("49667d1", tmp_path / "release")
    old = await release.start(system.fleet, "run", *SERVICES, serves=SERVICES)
    sku = await system.stocked()
    await flows(system, sku)
    assert len(await waiting(system)) == 1

    await system.run_all(env=inbox.env)
    await inbox.takes("waiting1", "saga.completed")
    await flows(system, sku)
    await system.settled()
    assert old.is_running


@slow
async def test_every_plan_tells_of_its_endings_over_tls(infra, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(trusted := tmp_path / "ca.pem")
    settings = {"SAGA_APP": "tests.support.two_plans", "SSL_CERT_FILE": str(trusted)}
    async with Inbox(tls) as inbox, deployed(infra, tmp_path, inbox.env | settings) as system:
        await system.run_all()
        async with Client(system.env) as client:
            request = PayoutRequested(account="none", iban="DE02120300000000202051", amount_minor=1)
            await client.start(payout, "P", request)
            await client.start(travel, "T", travel.examples[0])
        refused, booked = (
            await inbox.takes("P", "saga.failed"),
            await inbox.takes("T", "saga.completed"),
        )
    assert booked.payload["data"]["plan"] == "travel"
    assert refused.payload["data"] == {
        "plan": "payout",
        "saga_id": "P",
        "outcome": "FAILED",
        "failed_step": "ledger",
        "reason": "insufficient funds",
        "compensations_run": [],
    }


@slow
async def test_a_refund_has_a_webhook_of_its_own_with_its_owners_fields(system, inbox):
    await system.run_all(env=inbox.env)
    await system.client.place(body(await system.stocked(), order_id="O"), 30)
    await system.client.refund("O", {"refund_id": "1", "amount_minor": 100}, 30)
    placed = (await inbox.takes("O", "saga.completed")).payload["data"]
    refunded = (await inbox.takes("O/refund/1", "saga.completed")).payload["data"]
    assert (placed["plan"], placed["order_id"], placed.get("refund_id")) == ("order", "O", None)
    assert (refunded["plan"], refunded["order_id"], refunded["refund_id"]) == ("refund", "O", "1")
