"""The orders that a benchmark places, each with the ending that it must have."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from benchmarks.peer_apps.providers import FRAUD_LIMIT_MINOR
from checkout.testing import EXAMPLE_ADDRESS

Json = dict[str, Any]

RETAIL = Path(__file__).parents[2] / "shared/retail/orders.jsonl"
SKUS = [f"SKU-{number}" for number in range(1000)]
SOLD_OUT = "SOLD-OUT"
AMPLE = 10**12
DIFFERENT_CARTS = 2000


@dataclass(frozen=True)
class Cart:
    fields: bytes  # a JSON object, less its opening brace and its id
    amount_minor: int
    units: int
    failed_step: str | None

    @classmethod
    def of(cls, items: list[Json], failed_step: str | None = None, **changes: object) -> Self:
        usual = {"currency": "USD", "payment_method": "pm_card_visa", "ship_to": EXAMPLE_ADDRESS}
        fields = json.dumps({"items": items, **usual, **changes}, separators=(",", ":"))
        amount_minor = sum(item["quantity"] * item["unit_price_minor"] for item in items)
        if amount_minor > FRAUD_LIMIT_MINOR:
            failed_step = "payment"
        units = sum(item["quantity"] for item in items)
        return cls(fields.encode()[1:], amount_minor, units, failed_step)

    def body(self, order_id: bytes) -> bytes:
        return b'{"order_id":"%b",%b' % (order_id, self.fields)


def _line(sku: str, quantity: int = 1) -> Json:
    return {"sku": sku, "quantity": quantity, "unit_price_minor": 1999}


def _lines(rng: random.Random) -> list[Json]:
    return [_line(sku, rng.randint(1, 3)) for sku in rng.sample(SKUS, rng.randint(1, 3))]


@cache
def small_carts() -> list[Cart]:
    rng = random.Random(1)
    return [Cart.of(_lines(rng)) for _ in range(DIFFERENT_CARTS)]


def one_sku() -> list[Cart]:
    return [Cart.of([_line(SKUS[0])])]


def failing_carts() -> list[Cart]:
    """Three in every ten fail, at each of the four steps that can in turn."""
    rng = random.Random(2)
    carts = []
    for _ in range(DIFFERENT_CARTS // 40):
        for failing in 3 * (
            Cart.of([_line(SOLD_OUT), *_lines(rng)[1:]], "inventory"),
            Cart.of(_lines(rng), "payment", payment_method="pm_card_declined"),
            Cart.of(_lines(rng), "shipping", ship_to=EXAMPLE_ADDRESS | {"country": "AQ"}),
            Cart.of(_lines(rng), "payment", payment_method="pm_capture_fails"),
        ):
            carts.append(failing)
            while len(carts) % 10 not in (0, 3, 6):
                carts.append(Cart.of(_lines(rng)))
    return carts


@cache
def _retail_orders() -> list[Json]:
    orders = map(json.loads, RETAIL.read_bytes().splitlines() if RETAIL.exists() else [])
    return [order for order in orders if all(item["quantity"] > 0 for item in order["items"])]


def retail_carts() -> list[Cart]:
    """Shuffled, so that a slow contender's short stretch of them is like the whole."""
    carts = [Cart.of(o["items"], currency=o["currency"]) for o in _retail_orders()]
    return random.Random(3).sample(carts, len(carts))


def stock() -> dict[str, int]:
    retail_skus = (item["sku"] for order in _retail_orders() for item in order["items"])
    return dict.fromkeys([*SKUS, *retail_skus], AMPLE) | {SOLD_OUT: 0}


@dataclass(frozen=True)
class Workload:
    title: str
    carts: Callable[[], list[Cart]]
    clients: int | None = None  # swept when None
    provider_latency_ms: int = 0
    weight: float = 1  # its rough cost beside small carts, which only sets where a sweep starts


# Small carts come first, as their peak tells the other sweeps where to start.
WORKLOADS = {
    "carts": Workload("Carts of 1 to 3 lines", small_carts),
    "one-sku": Workload("Flash sale on one SKU", one_sku),
    "failures": Workload("30% business failures", failing_carts),
    "retail": Workload("Real carts", retail_carts, weight=2),
    "carts-64": Workload("Carts, 64 clients", small_carts, clients=64),
    "alone": Workload("One order at a time", small_carts, clients=1),
    "slow": Workload("200 ms providers", small_carts, provider_latency_ms=200),
}
