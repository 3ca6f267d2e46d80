"""The report made when the offset that a group should read next is not on the topic."""

from typing import NamedTuple

from saga_runtime.engine.inputs import Parking, RawRecord


class Gap(NamedTuple):
    """The group stood at `wanted`, and the partition's oldest record is `oldest`."""

    topic: str
    partition: int
    wanted: int
    oldest: int

    @property
    def missed(self) -> int:
        return max(0, self.oldest - self.wanted)

    def parking(self) -> Parking:
        """It takes an offset that no record still to be read has, and the same one every time."""
        if self.missed:
            offset = self.oldest - 1
            what = f"offsets {self.wanted} to {offset} were deleted before they were read"
        else:
            offset = -self.wanted
            what = f"it was cut back to before offset {self.wanted}, so it is read again"
        record = RawRecord(self.topic, self.partition, offset, None, None, ())
        cause = f"a gap in partition {self.partition}: {what}; its sagas settle at their deadlines"
        return Parking(None, record, cause)
