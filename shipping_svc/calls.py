"""What the rules can ask of a carrier, and every final answer that it can give."""

from dataclasses import dataclass

from saga_runtime.decision import Call, Refusal, Role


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
    label_url: str | None = None


class LabelRefused(Refusal):
    pass


class Book(Call):
    role = Role.HOLD
    outcomes = (Booked("reference"), BookingRefused("no courier"))


class Release(Call):
    role, ends = Role.UNDO, Book
    outcomes = (Released(),)


class BuyLabel(Call):
    role, ends = Role.IRREVERSIBLE, Book
    outcomes = (LabelBought("tracking code"), LabelRefused("refused"))
