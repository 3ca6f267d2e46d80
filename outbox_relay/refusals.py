"""The errors by which a working broker refuses a record, and what to do or say about each."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from aiokafka import errors

from outbox_relay.outbox import Unsent
from saga_runtime.envelope import Envelope

_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
REFUSALS = (
    *_TOO_LARGE,
    errors.InvalidTimestampError,
    errors.CorruptRecordException,
    errors.PolicyViolationError,
    errors.UnknownError,  # aiokafka's name for INVALID_RECORD, which a broker's validators give
)
# `saga trace` finds records by the database's time, so one that is about right is kept.
_ABOUT_NOW = timedelta(seconds=1)


def restamped(rows: Sequence[Unsent]) -> list[Unsent]:
    """With record timestamps that a broker accepts. `ce_time` stays the time of the commit."""
    now = datetime.now(UTC)
    return [
        row._replace(timestamp=now) if abs(row.time - now) > _ABOUT_NOW else row for row in rows
    ]


def explain(refusal: Exception, envelope: Envelope) -> str:
    if isinstance(refusal, _TOO_LARGE):
        size_bytes = len(envelope.payload.encode())
        return f"{envelope.type} of {size_bytes:,} bytes is over the topic's max.message.bytes"
    if isinstance(refusal, errors.InvalidTimestampError):
        return (
            f"Kafka refused {envelope.type} even with the present time as its timestamp:"
            " compare the relay's clock with the broker's"
        )
    return f"Kafka refused {envelope.type} ({type(refusal).__name__}): the broker's log says why"
