"""What an operator does with `saga parked`."""

import json

from tests.support.system import until


async def escalated(system, service, saga_id, words):
    """Waits for it, and returns the actions that `saga parked` offers."""
    query = "SELECT 1 FROM saga_state WHERE order_id = $1 AND strpos(escalation, $2) > 0"
    await until(lambda: system.sql(service, query, saga_id, words))
    return json.loads((await system.saga("parked", "show", f"{service}:{saga_id}")).out)["takes"]


async def resolve(system, verb, service, saga_id, *options):
    """Takes the action, and waits until the escalation has cleared."""

    async def is_cleared():
        query = "SELECT FROM saga_state WHERE order_id = $1 AND escalation IS NOT NULL"
        return not await system.sql(service, query, saga_id)

    done = await system.saga("parked", verb, f"{service}:{saga_id}", *options)
    assert (done.code, done.err) == (0, "")
    await until(is_cleared)
