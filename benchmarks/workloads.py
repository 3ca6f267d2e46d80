"""The orders that a benchmark places."""

import itertools
import json
import random
from collections.abc import Iterator

from saga_cli.scenarios.actions import EXAMPLE_ADDRESS

SKUS = [f"SKU-{number}" for number in range(1000)]


def carts(seed: int) -> Iterator[bytes]:
    """Bodies with 1 to 3 lines over 1,000 SKUs, each under a new random id."""
    rng = random.Random(seed)
    rest = [
        json.dumps(
            {
                "items": [
                    {"sku": sku, "quantity": rng.randint(1, 3), "unit_price_minor": 1999}
                    for sku in rng.sample(SKUS, rng.randint(1, 3))
                ],
                "currency": "USD",
                "payment_method": "pm_card_visa",
                "ship_to": EXAMPLE_ADDRESS,
            }
        ).encode()[1:]
        for _ in range(5000)
    ]
    return (b'{"order_id":"%016x",%b' % (rng.getrandbits(64), r) for r in itertools.cycle(rest))
