"""The four things that can happen to an order in a service. All take one path to the database."""

from dataclasses import dataclass
from typing import NamedTuple

from saga_runtime.decision import Call, DeadlinePassed
from saga_runtime.envelope import Headers
from saga_runtime.facts import Fact


class RawRecord(NamedTuple):
    """A Kafka record as it came, kept so that it can be parked."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Headers


@dataclass(slots=True)
class Delivery:
    """An event from the topic."""

    order_id: str
    message: Fact
    record: RawRecord
    traceparent: str | None = None

    @property
    def size_bytes(self) -> int:
        return len(self.record.value or b"")


class Replay(Delivery):
    """A parked event whose turn has come. If it fails, it stays parked as it was."""


class Resumption(Delivery):
    """A deferred event, tried again. If it is still blocked, it stays deferred as it was."""


class Action(NamedTuple):
    """What an operator did, for the record."""

    name: str
    operator: str
    note: str


@dataclass(slots=True)
class Request:
    """A write that came by HTTP. It must be safe to repeat."""

    order_id: str
    message: object
    size_bytes: int = 0
    traceparent: str | None = None
    action: Action | None = None  # recorded with the write, if there is one
    had_effect: bool = False  # set by the batch


@dataclass(slots=True)
class CallResult:
    """A provider's final answer. It counts only while the call that asked for it is open."""

    order_id: str
    message: object
    call: Call
    call_version: int | None = None  # tells that call from an equal one that was opened later
    size_bytes = 0


@dataclass(slots=True)
class Timeout:
    """A deadline that fell due. It counts only if the order has not changed since `version`."""

    order_id: str
    version: int
    message: DeadlinePassed = DeadlinePassed()  # noqa: RUF009
    size_bytes = 0


Input = Delivery | Request | CallResult | Timeout


@dataclass(slots=True)
class Parking:
    """A record that cannot be applied. With an `order_id`, that order's events wait behind it."""

    order_id: str | None
    record: RawRecord
    cause: str

    @property
    def size_bytes(self) -> int:
        return len(self.record.value or b"")


class Deferral(Parking):
    """A record that cannot be applied yet. It is stored too, but is retried with no operator."""
