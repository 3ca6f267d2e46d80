"""More orders than a provider takes: those that get a turn must be those that can still finish."""

import asyncio
import time

import pytest

from tests.support.orders import body

LIMIT_PER_S = 5
_COMPLETED_BETWEEN = """
    SELECT count(*) FROM orders WHERE saga = 'COMPLETED' AND updated_at BETWEEN $1 AND $2
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("orders_per_s", "settings", "answers_429"),
    [
        (11, {"SAGA_STRIPE_REQUESTS_PER_S": str(4 * LIMIT_PER_S)}, False),
        (11, {"SAGA_EASYPOST_REQUESTS_PER_S": str(2 * LIMIT_PER_S)}, False),
        (11, {"SAGA_STRIPE_REQUESTS_PER_S": "100"}, True),
        (200, {"SAGA_STRIPE_REQUESTS_PER_S": str(4 * LIMIT_PER_S)}, False),
    ],
    ids=["Stripe", "EasyPost", "a limit that only 429s reveal", "forty times too many"],
)
async def test_nine_tenths_of_the_limit_completes(fresh, orders_per_s, settings, answers_429):
    system = fresh.system
    fresh.providers.faults.limit_per_s = LIMIT_PER_S if answers_429 else None
    await system.run_all(env=settings)
    sku = await system.stocked(10**6)

    async def place_for(seconds):
        started_at = time.monotonic()
        async with asyncio.TaskGroup() as placing:
            for number in range(seconds * orders_per_s):
                await asyncio.sleep(started_at + number / orders_per_s - time.monotonic())
                placing.create_task(system.client.place(body(sku, timeout_s=25)))
        return (await system.sql("order", "SELECT now()"))[0][0]

    # By then the queue is longer than the deadline.
    start, end = await place_for(45), await place_for(30)
    [(completed,)] = await system.sql("order", _COMPLETED_BETWEEN, start, end)
    share = completed / ((end - start).total_seconds() * LIMIT_PER_S)
    print(f"completed {share:.0%} of what the provider allows")
    assert share >= 0.9
