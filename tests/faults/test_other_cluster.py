"""A topic of the same name on another Kafka cluster is another topic."""

import pytest

from saga_ops.migrate import migrate
from tests.support.orders import body
from tests.support.system import unmigrated, until
from tests.support.traffic import run_patched


@pytest.mark.slow
async def test_a_process_that_starts_while_the_wrong_cluster_is_away_ends_when_it_answers(
    own, infra
):
    await migrate(env := await unmigrated(infra, {"SAGA_TOPIC": own.env["SAGA_TOPIC"]}))
    own.env |= {name: value for name, value in env.items() if name.endswith("_DSN")}
    assert "leads to the cluster" in (await own.saga("audit")).err

    await own.kafka.stop()
    process = await run_patched(own, "", "run", "order")  # which does not wait until it is ready
    await own.client.place(body())
    await own.kafka.start()

    async def has_ended():
        return not process.is_running

    await until(has_ended, 60)
    assert process.returncode == 2
    assert "leads to the cluster" in process.output()
    assert len(await own.sql("order", "SELECT FROM outbox")) == 1
