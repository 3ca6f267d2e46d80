from aiokafka import TopicPartition

from saga_runtime.kafka import fetching
from saga_runtime.kafka.fetching import Chunk, SharedFetches

COMMON, OWN = TopicPartition("t", 0), TopicPartition("t", 1)


async def test_a_partition_that_no_other_service_reads_is_not_starved(monkeypatch):
    fetches = []

    async def one_record_each(_consumer, _leader, positions):
        fetches.append(set(positions))
        return {partition: Chunk([], [], offset + 1, 1) for partition, offset in positions.items()}

    async def read(positions, of_all):
        return {partition for partition, _ in await shared.read(None, 1, positions, of_all)}

    monkeypatch.setattr(fetching, "fetch", one_record_each)
    (shared := SharedFetches()).readers = 2
    await read({COMMON: 0}, of_all=False)
    assert await read({COMMON: 0, OWN: 0}, of_all=False) == {COMMON}
    await read({COMMON: 1}, of_all=False)
    assert await read({COMMON: 1, OWN: 0}, of_all=True) == {COMMON, OWN}
    assert fetches == [{COMMON}, {COMMON}, {COMMON, OWN}]
