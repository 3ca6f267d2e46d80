import asyncio
import json

import pytest

from checkout.bulk import placing
from checkout.bulk.order_file import OrderLine
from checkout.bulk.outcomes import Result, Tally
from saga_ops.client import Problem

COMPLETED = {"saga": "COMPLETED", "failed_step": None, "reason": None, "currency": "USD"}


class Orders:
    """Idempotent like the API. A body says how many turns of the loop it takes to arrive."""

    def __init__(self):
        self.bodies = {}

    async def place(self, body, wait_s):
        order = json.loads(body)
        for _ in range(order.get("turns", 0)):
            await asyncio.sleep(0)
        if "status" in order:
            raise Problem(order["status"], "no")
        if self.bodies.setdefault(order["order_id"], body) != body:
            raise Problem(409, "another body")
        return COMPLETED | {"amount_minor": 100} | order


def lines(orders):
    return (OrderLine(n, json.dumps(order).encode()) for n, order in enumerate(orders, 1))


async def place(*orders, wait_s=1):
    results = []
    await placing.place_all(Orders(), lines(orders), wait_s, results.append)
    return results


async def test_the_first_line_with_an_id_wins_however_slow_it_is():
    results = await place(
        {"order_id": "A", "turns": 50}, {"order_id": "B"}, {"order_id": "A"}, wait_s=0
    )
    assert [r[:3] for r in results] == [
        (1, "A", "accepted"),
        (2, "B", "accepted"),
        (3, "A", "refused"),
    ]


async def test_a_refused_line_leaves_its_id_free():
    results = await place({"order_id": "A", "status": 422}, {"order_id": "A"})
    assert [result.outcome for result in results] == ["refused", "completed"]


async def test_a_repeated_line_is_charged_once_however_far_apart(monkeypatch):
    monkeypatch.setattr(placing, "MAX_UNREPORTED", 2)
    results = await place(*({"order_id": order_id} for order_id in "ABCDEFA"))
    assert results[-1] == Result(7, "A", "duplicate", "repeats line 1")
    assert sum(result.charged_minor for result in results) == 600


async def test_reading_runs_only_so_far_ahead_of_a_slow_order(monkeypatch):
    monkeypatch.setattr(placing, "MAX_UNREPORTED", 10)
    api, placed_at_report = Orders(), []
    orders = [{"order_id": str(n), "turns": 0 if n else 500} for n in range(100)]
    await placing.place_all(
        api, lines(orders), 0, lambda _: placed_at_report.append(len(api.bodies))
    )
    assert (placed_at_report[0], len(placed_at_report)) == (11, 100)


async def test_a_wrong_token_stops_the_file():
    unread = lines({"order_id": str(n), "status": 401} for n in range(5000))
    with pytest.raises(Problem):
        await placing.place_all(Orders(), unread, 0, pytest.fail)
    assert len(list(unread)) > 3000


async def test_the_summary_counts_outcomes_and_money_by_currency():
    tally = Tally()
    for result in await place(
        {"order_id": "A", "amount_minor": 123456},
        {"order_id": "A", "amount_minor": 123456},
        {"order_id": "B", "amount_minor": 1500, "currency": "JPY"},
        {"order_id": "C", "amount_minor": 1500, "currency": "KWD"},
        {"order_id": "D", "saga": "FAILED", "failed_step": "payment"},
        {"order_id": "E", "saga": "FAILED"},
        {"order_id": "F", "saga": "RUNNING"},
        {"order_id": "G", "status": 422},
        {"order_id": "H", "saga": "FAILED", "failed_step": "fraud"},
    ):
        tally.add(result)
    assert [line.strip() for line in tally.summary().splitlines()] == [
        "9 lines: 7 accepted, 1 refused, 1 duplicate.",
        "3 completed",
        "1 failed at fraud",
        "1 failed at payment",
        "1 cancelled, with no failed step",
        "1 still running",
        "Charged for completed orders: 1,500 JPY; 1.500 KWD; 1,234.56 USD",
    ]
