"""An order."""

from dataclasses import dataclass

from events import Address, Line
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


class Place(Start):
    """The request that starts one."""
