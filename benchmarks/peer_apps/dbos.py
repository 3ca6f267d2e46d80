"""The checkout on DBOS: an async workflow under the order's id, called directly and not queued.

Its writes are plain steps. A datasource's transactions would each add a second checkpoint.
"""

import asyncio
import os
from collections.abc import Awaitable
from typing import Any

import orjson
from dbos import DBOS, SetWorkflowID

from benchmarks.peer_apps.providers import Order
from benchmarks.peer_apps.serving import after_start, answering
from benchmarks.peer_apps.steps import Step
from benchmarks.peer_apps.workflow import Performer, checkout

# Checkpoints are made on threads, unbounded by default. More than connections only contend.
CONNECTIONS = 8
CONFIG = {
    "name": "checkout",
    "system_database_url": os.environ["PEER_DSN"],
    "executor_id": str(os.getpid()),
    "sys_db_pool_size": CONNECTIONS,
    "max_executor_threads": CONNECTIONS,
    "db_engine_kwargs": {"pool_pre_ping": False},  # by default, a round trip before each use
    "enable_otlp": False,
    "log_level": "WARNING",
}

performer = Performer()


def durably(step: Step, order: Order) -> Awaitable[bool]:
    done: Awaitable[bool] = DBOS.run_step_async(
        {"name": step.__name__}, performer.perform, step, order
    )
    return done


async def run(order: Order) -> dict[str, Any]:
    return await checkout(order, durably, asyncio.gather)


workflow = DBOS.workflow()(run)


async def start() -> None:
    await performer.connect()
    DBOS(config=CONFIG)
    DBOS.launch()


async def place(body: bytes) -> bytes:
    order = orjson.loads(body)
    with SetWorkflowID(order["order_id"]):
        ending: bytes = orjson.dumps(await workflow(order))
    return ending


app = after_start(start, answering(place))
