"""What the order API takes and gives."""

import re
from hashlib import sha256
from typing import Annotated, NotRequired, Self

import iso4217
from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from typing_extensions import TypedDict

from events import Line, OrderCreated
from events.addresses import NewAddress
from order_svc.card_numbers import holds_card_number
from order_svc.state import Order, Place, Saga, Status
from saga_runtime.protocol.history import LoggedStep, logged_steps
from saga_runtime.settings import SERVICE_NAME, Settings
from saga_runtime.values import MAX_INTEGER, Natural
from saga_runtime.web.bodies import Body
from saga_runtime.web.texts import NewSagaId, RequiredText

MAX_LINES = 5000
# A card's hold lasts about seven days, and an order must not outlive it.
Timeout = Annotated[float, Field(gt=0, le=6 * 24 * 60 * 60)]

_CURRENCIES = frozenset(money.code for money in iso4217.Currency if money.exponent is not None)
# One mailbox and nothing else, so that it is safe in a header. "=?" would start an encoded word.
_EMAIL = re.compile(
    r"(?!.*=\?)[\w!#$%&'*+/=?^`{|}~-]+(\.[\w!#$%&'*+/=?^`{|}~-]+)*@[\w-]+(\.[\w-]+)+"
)


class Terms(Settings):
    """What the shop adds to every order."""

    timeout_s: Timeout = 600
    approvers: Annotated[
        tuple[Annotated[str, Field(pattern=f"^{SERVICE_NAME}$")], ...],
        BeforeValidator(lambda names: names.replace(",", " ").split()),
    ] = ()


def _currency(code: str) -> str:
    if code not in _CURRENCIES:
        raise ValueError("must be an ISO 4217 code in capitals, such as USD")
    return code


def _not_a_card(token: str) -> str:
    if holds_card_number(token):
        raise ValueError("must be a provider's token, never a card number")
    return token


def _email(address: str) -> str:
    if not _EMAIL.fullmatch(address):
        raise ValueError("must be one plain address, such as buyer@example.com")
    return address


class NewLine(Body, Line):
    pass


class NewOrder(Body):
    order_id: NewSagaId
    items: list[NewLine] = Field(min_length=1, max_length=MAX_LINES)
    currency: Annotated[str, AfterValidator(_currency)]
    payment_method: Annotated[RequiredText, AfterValidator(_not_a_card)]
    ship_to: NewAddress
    email: Annotated[RequiredText, AfterValidator(_email)] | None = None
    shipping_minor: Natural = 0
    tax_minor: Natural = 0
    timeout_s: Timeout | None = None

    @property
    def amount_minor(self) -> int:
        goods_minor = sum(line.quantity * line.unit_price_minor for line in self.items)
        return goods_minor + self.shipping_minor + self.tax_minor

    @model_validator(mode="after")
    def _total_fits(self) -> Self:
        if self.amount_minor > MAX_INTEGER:
            raise ValueError(f"items, shipping_minor and tax_minor total over {MAX_INTEGER:,}")
        return self

    def to_request(self, terms: Terms) -> Place:
        created = OrderCreated(
            order_id=self.order_id,
            items=tuple(self.items),
            amount_minor=self.amount_minor,
            currency=self.currency,
            payment_method=self.payment_method,
            ship_to=self.ship_to,
            timeout_s=self.timeout_s or terms.timeout_s,
            email=self.email,
            approvers=terms.approvers,
        )
        # Without defaults, so that a field added later leaves stored fingerprints valid.
        canonical = self.model_dump_json(exclude_defaults=True).encode()
        return Place(created, sha256(canonical).hexdigest()[:32], len(canonical))


class OrderView(TypedDict):
    order_id: str
    status: Status | None
    saga: Saga
    amount_minor: int
    currency: str
    failed_step: str | None
    reason: str | None
    compensations_run: tuple[str, ...]
    steps: NotRequired[list[LoggedStep]]  # under orchestration, oldest first; not in a list
    overdue: NotRequired[bool]  # past its deadline, which waits for the service to catch up


class OrderPage(TypedDict):
    orders: list[OrderView]
    next: str | None  # pass it as `after`


def view(order: Order, is_overdue: bool = False) -> OrderView:
    why = order.unwinding
    shown = OrderView(
        order_id=order.order_id,
        status=order.status,
        saga=order.saga,
        amount_minor=order.amount_minor,
        currency=order.currency,
        failed_step=why.failed_step if why else None,
        reason=why.reason if why else None,
        compensations_run=why.undone if why else (),
    )
    if order.history:
        shown["steps"] = logged_steps(order.history)
    if is_overdue:
        shown["overdue"] = True
    return shown
