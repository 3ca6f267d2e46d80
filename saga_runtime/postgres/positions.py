"""A service's place in the topic, as its own database has it."""

from collections.abc import Mapping

from saga_runtime.postgres.database import Database

# A replica that has just lost a partition may still report it, so a place never moves back here.
ADVANCE = """
    INSERT INTO topic_positions AS stored SELECT * FROM unnest($1::int[], $2::bigint[]) ORDER BY 1
    ON CONFLICT (partition) DO UPDATE SET next_offset = excluded.next_offset, saved_at = now()
    WHERE excluded.next_offset > stored.next_offset
"""
_MOVE_BACK = "UPDATE topic_positions SET next_offset = least(next_offset, $2) WHERE partition = $1"


async def read_positions(database: Database) -> dict[int, int]:
    """The next offset, by partition."""
    rows = await database.fetch("SELECT partition, next_offset FROM topic_positions")
    return {row["partition"]: row["next_offset"] for row in rows}


async def advance(database: Database, offsets: Mapping[int, int], epoch: int) -> None:
    await database.fetch_once(ADVANCE, offsets.keys(), [*offsets.values()], epoch=epoch)


async def move_back(database: Database, partition: int, offset: int) -> None:
    """For a topic that was cut back, or made anew."""
    await database.fetch(_MOVE_BACK, partition, offset)
