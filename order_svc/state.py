"""An order, and a refund of one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from events import Address, Line
from events.refunds import Units
from events.values import Fulfilment
from saga_runtime.protocol.rows import Cancel as Cancel
from saga_runtime.protocol.rows import Saga as Saga
from saga_runtime.protocol.rows import SagaRow, Start
from saga_runtime.protocol.rows import Status as Status


@dataclass(frozen=True, kw_only=True)
class Order(SagaRow):
    items: tuple[Line, ...] = ()
    ship_to: Address | None = None
    amount_minor: int = 0
    currency: str = ""
    approvers: tuple[str, ...] = ()
    shipping_minor: int | None = None
    tax_minor: int | None = None
    discount_minor: int | None = None
    customer_id: str | None = None
    email: str | None = field(default=None, repr=False)
    metadata: Mapping[str, str] | None = field(default=None, repr=False)
    fulfilment: Fulfilment | None = None
    tracking_code: str | None = None


@dataclass(frozen=True, kw_only=True)
class Refund(SagaRow):
    amount_minor: int = 0
    currency: str = ""
    restock: tuple[Units, ...] = ()
    reason: str | None = None


class Place(Start):
    """The request that starts an order."""
