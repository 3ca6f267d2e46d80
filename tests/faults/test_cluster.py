"""Three brokers, as in production."""

import asyncio

import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from saga_lab.stack import Kafka
from saga_lab.stack.ports import LOOPBACK
from tests.support.infra import Infra
from tests.support.system import deployed
from tests.support.traffic import STOCK, all_complete, flows, load, timed


@pytest.fixture
async def brokers(tmp_path):
    by_id = {node: Kafka(tmp_path / f"kafka-{node}") for node in (1, 2, 3)}
    voters = ",".join(f"{node}@{LOOPBACK}:{b.controller_port}" for node, b in by_id.items())
    for node, broker in by_id.items():
        broker.cluster_id = by_id[1].cluster_id
        broker.properties |= {
            "node.id": str(node),
            "controller.quorum.voters": voters,
            "offsets.topic.replication.factor": "3",
        }
    try:
        await asyncio.gather(*(broker.start() for broker in by_id.values()))
        yield by_id
    finally:
        await asyncio.gather(*(broker.kill() for broker in by_id.values()))


@pytest.mark.slow
async def test_on_three_brokers_killing_a_partitions_leader_under_load_loses_nothing(
    own, brokers, tmp_path
):
    bootstrap = ",".join(broker.bootstrap for broker in brokers.values())
    async with deployed(Infra(own.postgres.admin_dsn, bootstrap), tmp_path) as system:
        kafka = system.kafka
        async with kafka.admin() as admin:
            layout = await kafka.layout(admin)
            topic = ConfigResource(ConfigResourceType.TOPIC, kafka.topic)
            [reply] = await admin.describe_configs([topic])
        config = {name: value for name, value, *_ in reply.resources[0][-1]}
        assert [len(partition["replicas"]) for partition in layout] == [3] * 4
        assert config["min.insync.replicas"] == "2"

        services = await system.run_all()
        sku = await system.stocked(STOCK)
        async with kafka.admin() as admin:
            # The worst to lose: it leads the groups' offsets as well as some of the topic.
            victim = await admin.find_coordinator(kafka.group("order"))
            assert victim in [partition["leader"] for partition in await kafka.layout(admin)]
        async with load(system, sku) as accepted:
            accepted += await flows(system, sku)
            await brokers[victim].kill()
            with timed("orders flowed after their leader was killed"):
                accepted += await flows(system, sku)
        await all_complete(system, sku, accepted)
        assert services.is_running
