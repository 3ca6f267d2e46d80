"""Sends stock levels in as few requests as the API's limits allow."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple

from checkout.bulk.files import MAX_BODY_BYTES
from checkout.client import CheckoutClient
from saga_ops.client import Json, Problem, encode
from saga_runtime.errors import OutageError

MAX_LEVELS = 10_000
FRAME_BYTES = len(b'{"levels":[]}')
ENTRY_BYTES = len(b'{"sku":,"on_hand":},')


class Shortfall(NamedTuple):
    sku: str
    units: int
    held: int


@dataclass
class Outcome:
    started_at: datetime
    updated: int = 0
    skipped: int = 0
    shortfalls: list[Shortfall] = field(default_factory=list)


async def import_levels(
    client: CheckoutClient,
    levels: Mapping[str, int],
    again: bool,
    advance: Callable[[int], None],
) -> Outcome:
    """`advance` is told the size of each batch that has been answered."""
    started = await _call(client, "POST", "", {"digest": digest(levels), "again": again})
    outcome = Outcome(datetime.fromisoformat(started["started_at"]))
    for batch in batches(levels):
        try:
            answer = await _call(client, "PUT", f"/{started['import_id']}", {"levels": batch})
        except OutageError as error:
            raise OutageError(
                f"{error}\nStopped after setting {outcome.updated:,} of {len(levels):,} SKUs. "
                f"To set the rest, import the file again{', without --again' * again}."
            ) from error
        outcome.updated += answer["updated"]
        outcome.skipped += answer["skipped"]
        outcome.shortfalls += (
            Shortfall(level["sku"], level["shortfall"], level["reserved"])
            for level in answer["short"]
        )
        advance(len(batch))
    return outcome


async def _call(client: CheckoutClient, method: str, path: str, body: Json) -> Any:
    try:
        return await client.call("inventory", method, f"/stock-imports{path}", body, admin=True)
    except Problem as problem:
        if problem.status != 404:
            raise
        # Its `PUT /stock` would put sold units back on sale.
        raise OutageError(
            "the inventory service has no /stock-imports: "
            "upgrade every replica of it, or check its address"
        ) from None


def digest(levels: Mapping[str, int]) -> str:
    """Of the levels alone, so a file stays the same file when it is sorted or saved again."""
    hashed = sha256()
    for sku in sorted(levels):
        hashed.update(f"{sku}\t{levels[sku]}\n".encode())
    return hashed.hexdigest()


def batches(levels: Mapping[str, int]) -> Iterator[list[Json]]:
    batch: list[Json] = []
    size_bytes = FRAME_BYTES
    for sku, on_hand in levels.items():
        entry_bytes = ENTRY_BYTES + len(encode(sku)) + len(str(on_hand))
        if len(batch) == MAX_LEVELS or size_bytes + entry_bytes > MAX_BODY_BYTES:
            yield batch
            batch, size_bytes = [], FRAME_BYTES
        batch.append({"sku": sku, "on_hand": on_hand})
        size_bytes += entry_bytes
    if batch:
        yield batch
