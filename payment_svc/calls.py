"""What the rules can ask of a gateway, and every final answer that it can give."""

from dataclasses import dataclass

from saga_runtime.decision import Call, Refusal


class Authorize(Call):
    pass


class Capture(Call):
    pass


class Void(Call):
    pass


class Refund(Call):
    pass


@dataclass(frozen=True)
class Authorized:
    reference: str | None


class Declined(Refusal):
    pass


@dataclass(frozen=True)
class Captured:
    pass


class CaptureRefused(Refusal):
    pass


@dataclass(frozen=True)
class Undone:
    """The void or the refund is final."""


class UndoRefused(Refusal):
    pass
