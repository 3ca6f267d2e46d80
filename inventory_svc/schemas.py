"""What the inventory API takes and gives."""

from collections import Counter

from pydantic import BaseModel, Field, field_validator

from events.values import Sku
from inventory_svc.state import Status
from saga_runtime.values import MAX_INTEGER, PRINTABLE, Natural
from saga_runtime.web.bodies import Body


class OnHand(Body):
    on_hand: Natural


class NewLevel(OnHand):
    sku: Sku


class NewLevels(Body):
    levels: list[NewLevel] = Field(max_length=10_000)

    @field_validator("levels")
    @classmethod
    def _one_for_each_sku(cls, levels: list[NewLevel]) -> list[NewLevel]:
        for sku, count in Counter(level.sku for level in set(levels)).most_common(1):
            if count > 1:
                raise ValueError(f"{sku} is given two different levels")
        return levels


class Adjustment(Body):
    adjustment_id: str = Field(pattern=PRINTABLE, min_length=1, max_length=128)
    change: int = Field(ge=-MAX_INTEGER, le=MAX_INTEGER)


class Level(BaseModel):
    sku: str
    on_hand: int
    reserved: int
    available: int


class LevelsSet(BaseModel):
    updated: int
    refused: list[Level]


class Reservation(BaseModel):
    order_id: str
    sku: str
    quantity: int
    status: Status
