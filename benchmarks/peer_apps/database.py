"""A peer's connections for its business writes."""

import os
from typing import Any

import asyncpg

POOL_SIZE = 16
# The product's own: plan each statement once, and never for a table that was empty at the time.
PLANNER = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
}


async def open_pool(size: int = POOL_SIZE) -> asyncpg.Pool[asyncpg.Record]:
    async def leave_as_it_is(_: Any) -> None:
        """By default, each release costs a round trip to reset the session."""

    return await asyncpg.create_pool(
        os.environ["PEER_DSN"],
        min_size=size,
        max_size=size,
        server_settings=PLANNER,
        reset=leave_as_it_is,
    )
