"""A service's writer in the test's own process, standing for one replica."""

import asyncio
from contextlib import asynccontextmanager

from order_svc.rules import rules as order_rules
from saga_runtime.engine.inputs import Delivery, RawRecord
from saga_runtime.engine.writer import Writer
from saga_runtime.postgres.database import Database
from saga_runtime.postgres.store import Store


def delivery(event, offset=0):
    return Delivery(event.order_id, event, RawRecord("topic", 0, offset, b"", b"", [("k", None)]))


@asynccontextmanager
async def replica(system, rules=order_rules, table="orders", counters=None):
    store = Store(Database(system.env, rules.service), rules, table, counters)
    running = asyncio.create_task((writer := Writer(store)).run())
    try:
        yield writer, store
    finally:
        running.cancel()
        store.database.close()
