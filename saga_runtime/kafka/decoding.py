"""Turns a Kafka record into an event, or says why it must be parked."""

import re
from collections.abc import Mapping

from pydantic import ValidationError

from saga_runtime import envelope
from saga_runtime.engine.inputs import Delivery, Parking, RawRecord
from saga_runtime.errors import list_faults
from saga_runtime.facts import Fact
from saga_runtime.values import is_saga_id, printable

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def valid_traceparent(text: str | None) -> str | None:
    """W3C Trace Context asks that a malformed one be ignored."""
    return text if text and _TRACEPARENT.fullmatch(text) else None


def decode(record: RawRecord, types: Mapping[str, type[Fact]]) -> Delivery | Parking:
    name = (envelope.header(record.headers, envelope.TYPE) or b"").decode(errors="replace")
    if name not in types:
        # Nothing says that it is one of the order's events, so it holds none of them back.
        return Parking(None, record, f"no known {envelope.TYPE} header")
    try:
        event = types[name].model_validate_json(record.value or b"")
    except ValidationError as error:
        cause = printable(f"invalid {name}: {list_faults(error)}")
        return Parking(keyed_saga(record), record, cause)
    if record.key != event.saga_key.encode():
        return Parking(None, record, f"the key of this {name} is not its {_key_of(event)}")
    traceparent = envelope.header(record.headers, envelope.TRACEPARENT)
    if traceparent is None:
        return Delivery(event.saga_id, event, record)
    return Delivery(event.saga_id, event, record, valid_traceparent(traceparent.decode("latin-1")))


def keyed_saga(record: RawRecord) -> str | None:
    saga_id = envelope.saga_in(record.key or b"", record.headers)
    return saga_id.decode() if is_saga_id(saga_id) else None


def _key_of(event: Fact) -> str:
    return type(event).model_fields["saga_id"].alias or "saga_id"
