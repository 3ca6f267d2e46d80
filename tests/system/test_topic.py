import pytest
from aiokafka.admin import NewTopic

from saga_runtime.kafka.topic import _risks
from tests.support.orders import unique


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"cleanup.policy": "compact,delete"}, "cleanup.policy=delete"),
        ({"retention.ms": "60000"}, "retention.ms"),
        ({"retention.bytes": "1000000"}, "retention.bytes"),
        ({"flush.messages": "1000"}, "flush.messages=1"),
    ],
)
async def test_a_topic_that_could_lose_events_is_refused(shop, config, cause):
    async with shop.kafka.admin() as admin:
        configs = {"flush.messages": "1"} | config
        await admin.create_topics([NewTopic(topic := unique("t"), 1, 1, topic_configs=configs)])
    for command in (["migrate"], ["run", "order"]):
        done = await shop.saga(*command, SAGA_TOPIC=topic)
        assert done.code == 2
        assert cause in done.err


@pytest.mark.parametrize(
    ("config", "is_safe"),
    [
        ({"min.insync.replicas": "2"}, True),
        ({"min.insync.replicas": "1"}, False),
        ({"min.insync.replicas": "2", "unclean.leader.election.enable": "true"}, False),
    ],
)
def test_a_replicated_topic_needs_two_copies_and_clean_elections(config, is_safe):
    assert (not list(_risks(config, replicas=3))) == is_safe


@pytest.mark.parametrize(
    ("config", "replicas", "is_safe"),
    [
        ({"write.caching": "false"}, 1, True),
        ({"write.caching": "disabled"}, 1, True),
        ({"write.caching": "true"}, 1, False),
        ({"write.caching": "true", "flush.messages": "1"}, 1, False),
        ({"write.caching": "true"}, 3, True),
    ],
)
def test_redpandas_only_replica_must_not_cache_writes(config, replicas, is_safe):
    risks = list(_risks(config, replicas))
    assert [risk.rpartition(" ")[2] for risk in risks] == (
        [] if is_safe else ["write.caching=false"]
    )
