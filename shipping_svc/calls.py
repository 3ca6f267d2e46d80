"""What the rules can ask of a carrier, and every final answer that it can give."""

from dataclasses import dataclass

from saga_runtime.decision import Call, Refusal


class Book(Call):
    pass


class Release(Call):
    pass


class BuyLabel(Call):
    pass


@dataclass(frozen=True)
class Booked:
    reference: str


class BookingRefused(Refusal):
    pass


@dataclass(frozen=True)
class Released:
    pass


@dataclass(frozen=True)
class LabelBought:
    tracking_code: str


class LabelRefused(Refusal):
    pass
