"""The checkout on Restate: a workflow keyed by the order's id, which makes placing idempotent."""

from datetime import timedelta
from typing import Any

import orjson
import restate
from restate.serde import BytesSerde, JsonSerde

from benchmarks.peer_apps.providers import Order
from benchmarks.peer_apps.serving import after_start
from benchmarks.peer_apps.steps import Step
from benchmarks.peer_apps.workflow import Performer, checkout

# By default a finished workflow's journal is kept for a day, to be looked at. Its result stays.
JOURNAL_RETENTION = timedelta(0)
# Without a serde, the SDK inspects the action's signature at every step.
STEP_OPTIONS = restate.RunOptions(serde=JsonSerde())

performer = Performer()
workflow = restate.Workflow("Checkout", journal_retention=JOURNAL_RETENTION)


async def run(context: Any, body: bytes) -> bytes:
    def durably(step: Step, order: Order) -> Any:
        return context.run_typed(step.__name__, performer.perform, STEP_OPTIONS, step, order)

    ending: bytes = orjson.dumps(await checkout(orjson.loads(body), durably, restate.gather))
    return ending


async def ping(_: Any) -> None:
    """Shows that the server can invoke this app."""


workflow.main(input_serde=BytesSerde(), output_serde=BytesSerde())(run)
workflow.handler()(ping)
app = after_start(performer.connect, restate.app([workflow]))
