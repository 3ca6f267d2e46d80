"""The guarantees, under reordering, duplicates, lost events, refusals, deadlines and cancels."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st

from events import OrderCancelled, OrderConfirmed
from saga_runtime.envelope import event_id
from saga_runtime.facts import DRIVERS
from saga_runtime.resolutions import Abandon
from tests.support.orders import body, created
from tests.support.simulation import Simulation

ORDERS = ("A", "B", "C")


def disturb(world, rng):
    roll = rng.random()
    if roll < 0.02:
        world.cancel(rng.choice(ORDERS))
    elif roll < 0.05 and world.deadlines:
        world.expire(*rng.choice(list(world.deadlines)), age_s=rng.choice([10, 10**6]))
    elif roll < 0.15:
        world.resolve("shipping", rng.choice(ORDERS), Abandon())
    elif roll < 0.4 and (calls := world.open_calls()):
        world.answer(*rng.choice(calls), refuse=rng.random() < 0.25)
    elif world.in_transit:
        delivery = world.in_transit.pop(rng.randrange(len(world.in_transit)))
        if rng.random() < 0.2:
            world.in_transit.append(delivery)
        if rng.random() > 0.04:
            world.deliver(*delivery)


def assert_ended_well(world, order_id):
    order = world.state("order", order_id)
    parts = [world.state(s, order_id).status for s in ("inventory", "payment", "shipping")]
    did = {
        call: count for (key, call), count in world.succeeded.items() if key == order_id and count
    }
    if order.saga == "COMPLETED":
        assert (order.status, parts) == ("CONFIRMED", ["RESERVED", "CHARGED", "DISPATCHED"])
        assert did == {"Authorize": 1, "Book": 1, "Capture": 1, "BuyLabel": 1}
    else:
        assert (order.status, order.saga) in [("CANCELLED", "FAILED"), ("CONFIRMED", "ABANDONED")]
        assert parts[0] in ("RELEASED", "REFUSED", "SKIPPED", "RESTOCKED")
        assert did.get("Authorize", 0) == did.get("Void", 0) + did.get("Refund", 0) <= 1
        assert did.get("Capture") == did.get("Refund")
        assert did.get("Book") == did.get("Release")
        assert "BuyLabel" not in did


@settings(max_examples=800)
@given(seed=st.integers(0, 2**32), turns=st.integers(0, 250))
def test_every_saga_ends_and_keeps_the_guarantees(seed, turns):
    world, rng = Simulation({"SKU": 2}), random.Random(seed)
    for order_id in ORDERS:
        world.place(created(body("SKU", order_id=order_id)), rng.choice(DRIVERS))
    for _ in range(turns):
        disturb(world, rng)
        assert 0 <= world.reserved["SKU"] <= world.on_hand["SKU"]
        for order_id in ORDERS:
            if not world.state("order", order_id).is_open:
                assert_ended_well(world, order_id)
    world.run_calmly()

    for order_id in ORDERS:
        assert_ended_well(world, order_id)
        told = {type(event) for event in world.log if event.order_id == order_id}
        assert len(told & {OrderConfirmed, OrderCancelled}) == 1
        assert not any(world.state(service, order_id).escalation for service in world.rows)
    sold = sum(world.state("order", order_id).saga == "COMPLETED" for order_id in ORDERS)
    assert (world.on_hand["SKU"], world.reserved["SKU"]) == (2 - sold, 0)
    # A repeated command and a repeated verdict may draw the very same answer.
    log = [e for n, e in enumerate(world.log) if not (e.saga_terms and e in world.log[:n])]
    ids = [event_id(event.saga_id, event.step) for event in log]
    assert len(ids) == len(set(ids)), "a reader's step log would drop the second"

    before = world.snapshot()
    world.prune_step_logs()
    world.replay_log()
    assert world.snapshot() == before
