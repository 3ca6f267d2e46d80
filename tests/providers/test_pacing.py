"""A lane under more calls than its provider takes."""

import asyncio
import time

from saga_runtime import pacing
from saga_runtime.errors import OutageError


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
