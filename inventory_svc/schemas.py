"""What the inventory API takes and gives."""

from collections import Counter
from datetime import datetime
from uuid import UUID

from pydantic import BaseModel, Field, field_validator

from events.values import Sku
from inventory_svc.state import Status
from saga_runtime.values import MAX_INTEGER, PRINTABLE, Natural
from saga_runtime.web.bodies import Body


class OnHand(Body):
    on_hand: Natural


class ImportedLevel(Body):
    sku: Sku
    on_hand: int = Field(ge=-MAX_INTEGER, le=MAX_INTEGER)


class NewLevel(ImportedLevel):
    on_hand: Natural


class Levels[Entry: ImportedLevel](Body):
    levels: list[Entry] = Field(max_length=10_000)

    @property
    def by_sku(self) -> dict[str, int]:
        return {level.sku: level.on_hand for level in self.levels}

    @field_validator("levels")
    @classmethod
    def _one_for_each_sku(cls, levels: list[Entry]) -> list[Entry]:
        for sku, count in Counter(level.sku for level in set(levels)).most_common(1):
            if count > 1:
                raise ValueError(f"{sku} is given two different levels")
        return levels


class NewLevels(Levels[NewLevel]):
    pass


class ImportedLevels(Levels[ImportedLevel]):
    pass


class NewImport(Body):
    digest: str = Field(pattern=PRINTABLE, min_length=1, max_length=128)
    again: bool = False


class Adjustment(Body):
    adjustment_id: str = Field(pattern=PRINTABLE, min_length=1, max_length=128)
    change: int = Field(ge=-MAX_INTEGER, le=MAX_INTEGER)


class Level(BaseModel):
    sku: str
    on_hand: int
    reserved: int
    available: int
    shortfall: int = Field(default=0, exclude_if=lambda units: not units)


class LevelsSet(BaseModel):
    updated: int
    refused: list[Level]


class Import(BaseModel):
    import_id: UUID
    started_at: datetime


class LevelsImported(BaseModel):
    updated: int
    skipped: int
    short: list[Level]


class Reservation(BaseModel):
    order_id: str
    sku: str
    quantity: int
    status: Status
