"""The checkout's databases are dumped under load, restored later, and recovered."""

import asyncio
import copy
import json
from contextlib import suppress

import pytest
from aiokafka.admin import RecordsToDelete

from checkout import SERVICES
from saga_cli.standin import StandIn
from saga_lab.stack import ProcessError
from saga_ops.client import Problem
from tests.faults.saga_paths import held_back, on_the_stand_in
from tests.providers.checkout import VOIDED
from tests.recovery.restoring import at_rest, backed_up, contents, recovered
from tests.support.orders import body, line
from tests.support.system import deployed, until
from tests.support.traffic import run_patched

slow = pytest.mark.slow
KINDS = [{}, {}, {"country": "AQ"}, {"payment_method": "pm_card_declined"}, {}]
KINDS += [{"payment_method": "pm_capture_fails"}, {"timeout_s": 0.2}]
KINDS += [{"items": [line("e-book") | {"kind": "digital"}], "ship_to": None, "customer_id": "c"}]
KINDS += [{"fulfilment": "warehouse", "metadata": {"gift": "yes"}, "email": "a@example.com"}]
OWN_TABLES = {"inventory": "stock", "order": "refund_claims"}


async def place_all(system, orders):
    for first in range(0, len(orders), 10):
        await asyncio.gather(*map(system.client.place, orders[first : first + 10]))
        await asyncio.sleep(0.2)


async def see_to(system, orders):
    """As the staff would. They dispatch, call off and refund."""

    async def see_to_one(number, order):
        order_id, client = order["order_id"], system.client
        while (await client.order(order_id, 1))["saga"] == "RUNNING":
            if "fulfilment" in order:
                with suppress(Problem):  # it has failed, or is not paid for yet
                    await (client.call_off if number % 4 == 0 else client.dispatch)(order_id)
        with suppress(Problem):  # it did not complete, or has no goods to return
            restock = [{"sku": order["items"][0]["sku"], "quantity": 1}] * (number % 2 == 0)
            asked = {"refund_id": "1", "amount_minor": 100, "restock": restock}
            await client.refund(order_id, asked, 30)

    await asyncio.gather(*(see_to_one(*each) for each in enumerate(orders)))


@pytest.mark.parametrize(
    ("partitions", "driver", "choices"),
    [
        ("4", "choreography", [SERVICES]),
        pytest.param("1", "choreography", [*([s] for s in SERVICES), SERVICES], marks=slow),
        pytest.param("12", "choreography", [*([s] for s in SERVICES), SERVICES], marks=slow),
        pytest.param("12", "orchestration", [["order"], SERVICES], marks=slow),
    ],
)
async def test_everything_is_as_it_was(infra, tmp_path, partitions, driver, choices):
    settings = {"SAGA_PARTITIONS": partitions, "SAGA_DRIVER": driver}
    async with (
        StandIn() as providers,
        deployed(infra, tmp_path, providers.env | settings) as system,
    ):
        services, late, prompt = await asyncio.gather(
            system.run_all(relay=False),
            system.fleet.relay("inventory", "payment"),
            system.fleet.relay("order", "shipping"),
        )
        plenty, scarce = await system.stocked(1000), await system.stocked(10)
        orders = [body(scarce if n % 2 else plenty, **KINDS[n % len(KINDS)]) for n in range(120)]
        await place_all(system, orders[:30])
        placing = asyncio.create_task(place_all(system, orders[30:]))
        late.pause()  # what they commit before the dump is published after it
        backups = await backed_up(infra, system, tmp_path, SERVICES)
        late.resume()
        await placing
        await see_to(system, orders)
        await at_rest(system)
        await asyncio.gather(services.stop(), late.stop(), prompt.stop())
        before, ledger = await contents(system, **OWN_TABLES), copy.deepcopy(providers.ledger)
        assert len(ledger) > 30

        for restored in choices:
            await asyncio.gather(*(backups[service].restore() for service in restored))
            assert (stale := await contents(system, **OWN_TABLES)) != before
            with pytest.raises(ProcessError, match=r"gone back in time.*run `saga recover \w+`"):
                await services.start()
            assert "would be recovered" in await recovered(system, *restored, "--dry-run")
            assert await contents(system, **OWN_TABLES) == stale
            assert "Look at these" not in await recovered(system, *restored)
            assert await contents(system, **OWN_TABLES) == before

        await system.run_all()
        again = await asyncio.gather(*map(system.client.place, orders))
        assert "RUNNING" not in {order["saga"] for order in again}
        await at_rest(system)
        assert (await contents(system, **OWN_TABLES), providers.ledger) == (before, ledger)
        assert (await system.client.place(body(plenty), 30))["saga"] == "COMPLETED"


@slow
async def test_what_the_providers_did_but_nobody_published_is_settled(infra, tmp_path):
    async with on_the_stand_in(infra, tmp_path) as checkout:
        system = checkout.system
        services = await system.run_all()
        (cancelled, first), (paid, second) = [await checkout.new_order() for _ in range(2)]
        backups = await backed_up(infra, system, tmp_path, ["payment"])
        async with (
            held_back(checkout, first, "payment", "PaymentAuthorized"),
            held_back(checkout, second, "payment", "PaymentCaptured"),
        ):
            await services.stop()
            await backups["payment"].restore()
        await system.fleet.run("order", "inventory", "shipping")
        await system.client.cancel(cancelled)
        await system.reaches("inventory", cancelled, "RELEASED")
        assert "provider calls settled" in await recovered(system, "payment")
        await system.fleet.run("payment")
        await at_rest(system)
        assert checkout.providers.ledger[cancelled] == VOIDED
        checkout.assert_fulfilled_once(paid)


@slow
async def test_stock_that_came_since_is_listed_and_none_is_sold_on_a_guess(infra, system, tmp_path):
    others, inventory = await asyncio.gather(
        system.fleet.run("order", "payment", "shipping"), system.fleet.run("inventory")
    )
    sku, old = await system.stocked(1), await system.stocked(5)
    backups = await backed_up(infra, system, tmp_path, ["inventory"])
    await system.client.set_levels({sku: 10, old: 0})
    await asyncio.gather(*(system.client.place(body(sku), 30) for _ in range(3)))
    await at_rest(system)
    await inventory.stop()
    waiting = (await system.client.place(body(old)))["order_id"]
    await until(lambda: system.event_types(waiting))
    await backups["inventory"].restore()

    # It dies after it has written every row, and before it has changed a counter.
    patch = "import os, saga_ops.recovery.run as run; run._finish = lambda *_: os._exit(9)"
    with pytest.raises(ProcessError, match="exited with status 9"):
        await run_patched(system, patch, "recover", "inventory")
    with pytest.raises(ProcessError, match="saga recover inventory"):
        await inventory.start()
    assert f"{sku} (by 2)" in await recovered(system, "inventory")
    await system.sql("inventory", "UPDATE stock SET on_hand = 0, supplied = 0 WHERE sku = $1", old)
    await inventory.start()
    assert (await system.client.order(waiting, 30))["failed_step"] == "inventory"
    assert ((await system.client.stock(sku))["on_hand"], others.is_running) == (0, True)
    await system.settled()


@slow
async def test_a_topic_that_has_aged_out_is_not_passed_over_in_silence(infra, system, tmp_path):
    services, sku = await system.run_all(), await system.stocked()
    backups = await backed_up(infra, system, tmp_path, ["inventory"])
    await system.client.place(body(sku), 30)
    await at_rest(system)
    assert "stop every replica" in (await system.saga("recover", "inventory")).err
    await services.stop()
    async with system.kafka.admin() as admin, system.kafka.consumer() as reader:
        ends = await reader.end_offsets(await system.kafka.partitions(admin))
        await admin.delete_records({p: RecordsToDelete(end) for p, end in ends.items()})

    # With its offsets forgotten too, the group goes on from its database's place, with no alarm.
    async with system.kafka.consumer(group_id=system.kafka.group("payment")) as forgetter:
        forgetter.assign(list(ends))
        await forgetter.commit(dict.fromkeys(ends, -1))
    await system.fleet.run("payment")
    await system.caught_up("payment")
    assert await system.sql("payment", "SELECT cause FROM parked_events") == []

    await backups["inventory"].restore()
    with pytest.raises(ProcessError, match="forgotten events that it read"):
        await system.fleet.run("inventory")
    refused = await system.saga("recover", "inventory")
    assert (refused.code, "aged out" in refused.err) == (2, True)
    assert "count the stock" in await recovered(system, "inventory", "--accept-gap")


@slow
async def test_an_event_with_no_image_is_never_decided_again(infra, system, tmp_path):
    services, sku = await system.run_all(relay=False), await system.stocked()
    await system.fleet.relay("order", "payment", "shipping")
    backups = await backed_up(infra, system, tmp_path, ["inventory"])
    order_id = (await system.client.place(body(sku)))["order_id"]
    await system.reaches("inventory", order_id, "PENDING")
    await services.stop()
    await system.sql("inventory", "UPDATE outbox SET row_image = ''")  # as 0.1.0's relay sends it
    relay = await system.fleet.relay("inventory")
    await until(lambda: has_event(system, order_id, "StockReserved"))
    await relay.stop()
    await backups["inventory"].restore()
    assert order_id in await recovered(system, "inventory")
    [item] = json.loads((await system.saga("parked", "list", "--json")).out)
    assert "a restore lost this saga's row as of StockReserved" in item["cause"]


async def has_event(system, order_id, name):
    return name in await system.event_types(order_id)
