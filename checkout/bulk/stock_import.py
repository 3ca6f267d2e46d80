"""Sends stock levels in as few requests as the API's limits allow."""

from collections.abc import AsyncIterator, Iterator, Mapping

from checkout.bulk.files import MAX_BODY_BYTES, Refusal
from checkout.bulk.stock_cells import quoted
from checkout.bulk.stock_file import Level
from checkout.client import CheckoutClient
from saga_ops.client import encode

MAX_LEVELS = 10_000
FRAME_BYTES = len(b'{"levels":[]}')
ENTRY_BYTES = len(b'{"sku":,"on_hand":},')


async def import_levels(
    client: CheckoutClient, levels: Mapping[str, Level]
) -> AsyncIterator[tuple[int, list[Refusal]]]:
    """For each request: how many SKUs were set, and the lines that were refused."""
    for batch in batches(levels):
        answer = await client.set_levels(batch)
        refusals = []
        for refused in answer["refused"]:
            sku, held = refused["sku"], refused["reserved"]
            reason = f"sku {quoted(sku)} cannot fall to {batch[sku]}: orders hold {held}"
            refusals += [Refusal(line, reason) for line in levels[sku].lines]
        yield answer["updated"], refusals


def batches(levels: Mapping[str, Level]) -> Iterator[dict[str, int]]:
    batch: dict[str, int] = {}
    size_bytes = FRAME_BYTES
    for sku, level in levels.items():
        entry_bytes = ENTRY_BYTES + len(encode(sku)) + len(str(level.on_hand))
        if len(batch) == MAX_LEVELS or size_bytes + entry_bytes > MAX_BODY_BYTES:
            yield batch
            batch, size_bytes = {}, FRAME_BYTES
        batch[sku] = level.on_hand
        size_bytes += entry_bytes
    if batch:
        yield batch
