"""Idempotency keys, and what to do when Stripe has stored a 500 under one.

Stripe replays a 500 for as long as it keeps the key, and may still carry the request out. So a
further key is safe only if Stripe itself refuses the second of two such requests, or if a duplicate
holds no money. Every key is derived from the request, so each try and each replica uses the same.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from hashlib import sha256

from payment_svc.stripe_api import ReplayedFailureError, StripeLane

MAX_KEYS = 4


class KeysUsedUpError(Exception):
    """Stripe replays a 500 under every key that this request may use."""


async def post_with_keys[T](
    lane: StripeLane,
    post: Callable[..., Awaitable[T]],
    identity: tuple[object, ...],
    keys: int = MAX_KEYS,
) -> T:
    """Sends it under the first of its keys that has no stored 500."""
    for number in range(keys):
        parts = (*identity, number) if number else identity
        # Hashed, as an order's id need not fit in a header.
        key = sha256(repr(parts).encode()).hexdigest()
        try:
            return await lane.send(partial(post, options={"idempotency_key": key}))
        except ReplayedFailureError as failure:
            cause = str(failure)
    raise KeysUsedUpError(cause)
