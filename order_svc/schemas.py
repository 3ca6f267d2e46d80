"""What the order API takes."""

import re
from contextlib import suppress
from hashlib import sha256
from typing import Annotated, Self

import iso4217
from email_validator import EmailNotValidError, validate_email
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from events import Line, OrderCreated
from events.addresses import NewAddress
from events.plan import refund
from events.refunds import RefundRequested, Units
from events.values import NO_ADDRESS, Fulfilment
from order_svc.card_numbers import holds_card_number
from order_svc.state import Place
from saga_runtime.protocol.rows import Start
from saga_runtime.settings import SERVICE_NAME, Settings
from saga_runtime.values import MAX_INTEGER, PRINTABLE, Natural
from saga_runtime.web.bodies import Body, fault_in, one_of
from saga_runtime.web.texts import NewSagaId, OptionalText, RequiredText

MAX_LINES = 5000
# A card's hold lasts about seven days, and an order must not outlive it.
Timeout = Annotated[float, Field(gt=0, le=6 * 24 * 60 * 60)]

_CURRENCIES = frozenset(money.code for money in iso4217.Currency if money.exponent is not None)
# What release 0.1.0 took. The validator refuses some of that, such as a domain in .test.
_PLAIN_EMAIL = re.compile(r"[\w!#$%&'*+/=?^`{|}~-]+(\.[\w!#$%&'*+/=?^`{|}~-]+)*@[\w-]+(\.[\w-]+)+")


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


def _no_slash(refund_id: str) -> str:
    if "/" in refund_id:
        raise ValueError("must not contain a slash")
    return refund_id


def _email(address: str) -> str:
    """One mailbox and nothing else, so that it is safe in a header."""
    with suppress(EmailNotValidError):
        if "=?" not in address and (  # which would start an encoded word
            _PLAIN_EMAIL.fullmatch(address) or validate_email(address, check_deliverability=False)
        ):
            return address
    raise ValueError("must be one plain address, such as buyer@example.com")


_Token = Annotated[RequiredText, AfterValidator(_not_a_card)]
_Metadata = Annotated[
    dict[
        Annotated[str, Field(pattern=PRINTABLE, min_length=1, max_length=40)],
        Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=500)],
    ],
    Field(max_length=50),
    AfterValidator(lambda given: dict(sorted(given.items()))),  # for the fingerprint
]


class NewLine(Body, Line):
    pass


class NewOrder(Body):
    order_id: NewSagaId
    items: list[NewLine] = Field(min_length=1, max_length=MAX_LINES)
    currency: Annotated[str, AfterValidator(_currency), one_of(_CURRENCIES)]
    payment_method: _Token
    ship_to: NewAddress | None = Field(None, description="Needed if any line is goods")
    email: Annotated[RequiredText, AfterValidator(_email)] | None = Field(
        None, examples=["buyer@example.com"]
    )
    shipping_minor: Natural = 0
    tax_minor: Natural = 0
    timeout_s: Timeout | None = None
    discount_minor: Natural = 0
    customer_id: RequiredText | None = None
    metadata: _Metadata | None = None
    payment_customer: _Token | None = None
    off_session: bool = False
    fulfilment: Fulfilment = "immediate"

    @property
    def amount_minor(self) -> int:
        goods_minor = sum(line.quantity * line.unit_price_minor for line in self.items)
        return goods_minor + self.shipping_minor + self.tax_minor - self.discount_minor

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if (amount_minor := self.amount_minor) > MAX_INTEGER:
            raise ValueError(f"items, shipping_minor and tax_minor total over {MAX_INTEGER:,}")
        if amount_minor < 0:
            raise fault_in("discount_minor", "is more than items, shipping_minor and tax_minor")
        if not self.ship_to and self._has_goods:
            raise fault_in("ship_to", "is needed, as the order has goods")
        if self.fulfilment == "warehouse" and not self._has_goods:
            raise fault_in("fulfilment", "cannot be warehouse, as the order has no goods")
        return self

    @property
    def _has_goods(self) -> bool:
        return any(line.kind == "goods" for line in self.items)

    @property
    def services_to_upgrade(self) -> set[str]:
        """Those whose release 0.1.0 would take it for a plain order."""
        services = {"payment"} if self.payment_customer or self.off_session else set()
        if self.fulfilment == "warehouse":
            services |= {"order", "shipping"}
        if [line for line in self.items if line.kind != "goods"]:
            services |= {"inventory", "shipping"}
        return services

    def to_request(self, terms: Terms) -> Place:
        created = OrderCreated(
            order_id=self.order_id,
            items=tuple(self.items),
            amount_minor=self.amount_minor,
            currency=self.currency,
            payment_method=self.payment_method,
            ship_to=self.ship_to.as_address() if self.ship_to else NO_ADDRESS,
            timeout_s=self.timeout_s or terms.timeout_s,
            email=self.email,
            approvers=terms.approvers,
            shipping_minor=self.shipping_minor,
            tax_minor=self.tax_minor,
            discount_minor=self.discount_minor,
            customer_id=self.customer_id,
            metadata=self.metadata,
            payment_customer=self.payment_customer,
            off_session=self.off_session or None,
            fulfilment=self.fulfilment,
        )
        return Place(created, *_digest(self))


class NewUnits(Body, Units):
    pass


class NewRefund(Body):
    refund_id: Annotated[NewSagaId, Field(max_length=64), AfterValidator(_no_slash)]
    amount_minor: Natural | None = Field(None, description="By default, all that is left")
    restock: list[NewUnits] = Field([], max_length=MAX_LINES)
    reason: OptionalText | None = None

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if self.amount_minor == 0 and not self.restock:
            raise ValueError("give an amount_minor above 0, or something to restock")
        return self

    def to_request(self, order_id: str, currency: str, left_minor: int) -> Start:
        """With nothing left, it asks for the least amount, so that it is refused."""
        rest_minor = left_minor if self.restock else max(left_minor, 1)
        requested = RefundRequested(
            saga_id=refund.child_id(order_id, self.refund_id),
            order_id=order_id,
            refund_id=self.refund_id,
            amount_minor=rest_minor if self.amount_minor is None else self.amount_minor,
            currency=currency,
            restock=tuple(self.restock),
            reason=self.reason,
        )
        return Start(requested, *_digest(self))


def _digest(body: Body) -> tuple[str, int]:
    """Its fingerprint and size. Without defaults, so that new fields leave stored ones valid."""
    canonical = body.model_dump_json(exclude_defaults=True).encode()
    return sha256(canonical).hexdigest()[:32], len(canonical)
