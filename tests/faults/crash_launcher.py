"""`crash_launcher BOUNDARY KILLS_FILE run SERVICE`: a `saga run` that keeps killing itself.

It sends itself SIGKILL the first time that each step of each order reaches BOUNDARY, and is then
started again. KILLS_FILE gets a line for each such death: the orders and steps that it caught.

Three things make a restart take a moment rather than ten seconds. The imports are done once,
before a fork. The consumer is a static member of its group, so it need not wait out the session of
its last life. And the leases of that life are made to run out at once.
"""

import asyncio
import ctypes
import json
import os
import signal
import sys
from collections import defaultdict
from importlib import import_module
from pathlib import Path

from aiokafka import AIOKafkaConsumer

from outbox_relay import relay
from saga_cli.main import main
from saga_lab.stack.process import PR_SET_PDEATHSIG
from saga_runtime.calls import Provider
from saga_runtime.engine.batch import Batch
from saga_runtime.engine.inputs import Delivery
from saga_runtime.postgres.database import Database
from saga_runtime.postgres.store import Store

# At a step's first turn: time for a faulty consumer to commit offsets ahead of the write, and for
# other orders' calls to arrive.
LINGER_S = {"before commit": 0.6, "before the call": 0.2, "after the call": 0.2}
SDKS = {"payment": ["payment_svc.stripe_gateway"], "shipping": ["shipping_svc.easypost_carrier"]}
END_LEASES = """
    UPDATE relay_lease SET expires_at = now();
    UPDATE saga_state SET call_due_at = now() WHERE call_due_at IS NOT NULL
"""


def wrapping(owner, name):
    """Replaces a function with the decorated one, which gets the original as its first argument."""
    original = getattr(owner, name)
    return lambda wrapper: setattr(owner, name, lambda *a, **k: wrapper(original, *a, **k))


def set_traps(boundary, sprung, last_words):
    applied = defaultdict(list)  # by batch
    consumed = []

    async def reach(here, steps):
        if here == boundary and (new := set(steps) - sprung):
            print(*map(json.dumps, new), sep="\n", file=last_words, flush=True)
            if here in LINGER_S and {step[1] for step in new} - {step[1] for step in sprung}:
                await asyncio.sleep(LINGER_S[here])
            os.kill(os.getpid(), signal.SIGKILL)

    def step(order_id, message, part=None):
        return order_id, type(message).__name__, part

    @wrapping(Batch, "apply")
    def _(apply, batch, item):
        applied[batch].append(item)
        apply(batch, item)

    @wrapping(Store, "write")
    async def _(write, store, batch, commit):
        items = applied.pop(batch)
        steps = [step(item.order_id, item.message) for item in items]
        await reach("before commit", steps)
        await write(store, batch, commit)
        await reach("after commit", steps)
        consumed.extend(step(i.order_id, i.message) for i in items if isinstance(i, Delivery))

    @wrapping(Provider, "__init__")
    def _(initialize, provider, name, perform, *others, **options):
        async def trapped(call, state, context):
            # An authorization takes two calls, and the first gives it a reference.
            steps = [step(state.order_id, call, bool(state.reference))]
            await reach("before the call", steps)
            outcome = await perform(call, state, context)
            await reach("after the call", steps)
            return outcome

        initialize(provider, name, trapped, *others, **options)

    @wrapping(relay, "publish")
    async def _(publish, producer, topic, rows):
        await publish(producer, topic, rows)
        await reach("after publishing", [(r.envelope.key, r.envelope.type, None) for r in rows])

    @wrapping(AIOKafkaConsumer, "commit")
    async def _(commit, consumer, offsets):
        await reach("before the offset commit", consumed)
        await commit(consumer, offsets)

    @wrapping(AIOKafkaConsumer, "__init__")
    def _(initialize, consumer, **options):
        initialize(consumer, **options, group_instance_id=options.get("group_id"))


async def end_leases(service):
    async with Database(os.environ, service).session() as connection:
        await connection.execute(END_LEASES)


def supervise(boundary, kills_file, service):
    for module in ("saga_cli.commands.run", f"{service}_svc.service", *SDKS.get(service, ())):
        import_module(module)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the child gets it too, and its exit ends us
    sprung = set()
    while True:
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if sys.platform == "linux":
                ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
            set_traps(boundary, sprung, os.fdopen(writing, "w"))
            sys.exit(main())
        os.close(writing)
        with os.fdopen(reading) as last_words:
            steps = {tuple(json.loads(line)) for line in last_words}
        if (code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) != -signal.SIGKILL:
            sys.exit(code)
        sprung |= steps
        with kills_file.open("a") as kills:
            kills.write(json.dumps([[order_id, name] for order_id, name, _ in steps]) + "\n")
        asyncio.run(end_leases(service))


if __name__ == "__main__":
    supervise(sys.argv.pop(1), Path(sys.argv.pop(1)), service=sys.argv[-1])
