"""One saga's records since a backup, as one service sees them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pydantic import ValidationError
from pydantic_core import from_json

from saga_ops.recovery.rebuilding import Image
from saga_ops.recovery.spool import Spooled
from saga_runtime.engine.inputs import Delivery, Parking
from saga_runtime.facts import Fact


@dataclass
class History:
    saga_id: str
    records: list[Spooled]  # all that the spool has, in order
    own: list[Spooled]  # those that the service published since the backup, of one plan
    kinds: Mapping[bytes | None, type[Fact]]  # that plan's
    items: list[Delivery | Parking] = field(default_factory=list)  # for it to read again

    @property
    def began_at(self) -> datetime:
        return datetime.fromtimestamp(self.records[0].timestamp / 1000, UTC)

    @property
    def size_bytes(self) -> int:
        return max((len(each.content) for each in self.records), default=0)

    def latest_image(self) -> tuple[Spooled, Image] | None:
        """By version, as an event that was sent twice may come after a later one."""
        images = [(each, from_json(each.image)) for each in self.own if each.image]
        return max(images, key=lambda pair: pair[1]["version"], default=None)

    def find(self, label: str) -> Fact | None:
        for item in self.items:
            if isinstance(item, Delivery) and item.message.saga_label == label:
                return item.message
        name = label.rpartition(".")[2].encode()
        facts = (self.fact_in(each) for each in self.records if each.type == name)
        return next((fact for fact in facts if fact and fact.saga_label == label), None)

    def fact_in(self, spooled: Spooled) -> Fact | None:
        with suppress(KeyError, ValidationError):
            return self.kinds[spooled.type].model_validate_json(spooled.record().value or b"")
        return None

    def published_ids(self) -> set[bytes | None]:
        return {each.event_id for each in self.own}
