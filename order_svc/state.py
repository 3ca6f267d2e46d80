"""An order, and the two things that a customer can ask of one."""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from events import Address, Line, OrderCreated, Unwinding
from saga_runtime.decision import State


class Status(StrEnum):
    PENDING = "PENDING"
    CONFIRMED = "CONFIRMED"
    CANCELLED = "CANCELLED"


class Saga(StrEnum):
    RUNNING = "RUNNING"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    ABANDONED = "ABANDONED"


@dataclass(frozen=True, kw_only=True)
class Order(State):
    status: Status | None = None  # until it is placed
    saga: Saga = Saga.RUNNING
    fingerprint: str = ""
    items: tuple[Line, ...] = ()
    ship_to: Address | None = None
    amount_minor: int = 0
    currency: str = ""
    timeout_s: float = 0
    approvers: tuple[str, ...] = ()
    unwinding: Unwinding | None = None
    awaiting: tuple[str, ...] = ()  # the participants that have not closed
    repeats: int = 0

    @property
    def is_open(self) -> bool:
        return self.saga is Saga.RUNNING

    @property
    def is_abandoned(self) -> bool:
        return self.status is Status.CONFIRMED and self.unwinding is not None


@dataclass(frozen=True)
class Place:
    comes_first: ClassVar[bool] = True

    created: OrderCreated
    fingerprint: str  # of the request, to tell a retry from another order with the same id
    size_bytes: int = 0
    has_room: bool = True  # without room, a retry is still answered


@dataclass(frozen=True)
class Cancel:
    pass
