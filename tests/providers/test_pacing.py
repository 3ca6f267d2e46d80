"""A lane under more calls than its provider takes."""

import asyncio
import math
import time

from saga_runtime.errors import OutageError
from saga_runtime.providers import pacing


async def test_a_call_that_gets_its_turn_finishes_and_the_rest_give_way(monkeypatch):
    # Midway between two turns: one that came amid the time-outs would go to a later call.
    monkeypatch.setattr(pacing, "_LONGEST_WAIT_S", 1.5)
    lane, sent = pacing.Lane("the provider", requests_per_s=2, at_once=64), []

    async def call(number):
        async with lane.turn():
            for _ in range(2):
                await lane.pace()
                sent.append(number)

    results = await asyncio.gather(*map(call, range(100)), return_exceptions=True)
    served = results.count(None)
    assert 1 <= served <= 5
    assert sorted(sent) == sorted([*range(served)] * 2)
    assert all(isinstance(result, OutageError) for result in results[served:])


async def test_a_429_holds_back_the_next_request():
    lane, started_at = pacing.Lane("the provider", requests_per_s=100, at_once=1), time.monotonic()
    lane.slow_down()
    await lane.pace()
    assert time.monotonic() - started_at > 0.07


async def turns_taken(late_in_s):
    """The order in which calls get their turn, when they all wait at once."""
    lane, served = pacing.Lane("the provider", requests_per_s=1e6, at_once=1), []

    async def call(name, in_s):
        pacing.current_ticket.set(pacing.Ticket(time.monotonic() + in_s))
        async with lane.turn():
            served.append(name)

    calls = (call(name, in_s) for name, in_s in late_in_s.items())
    await asyncio.gather(*calls, return_exceptions=True)
    return served


async def test_orders_that_can_still_finish_go_before_those_that_are_late():
    waiting = {"very late": -200, "late": -100, "new": 200, "old": 100, "a refund": -math.inf}
    assert await turns_taken(waiting) == ["a refund", "old", "new", "late", "very late"]


async def test_a_full_lane_turns_away_the_latest_orders_and_then_the_newest(monkeypatch):
    monkeypatch.setattr(pacing, "_MOST_WAITING", 2)
    waiting = {"late": -100, "a refund": -math.inf, "new": 200, "old": 100}
    assert await turns_taken(waiting) == ["a refund", "old"]
