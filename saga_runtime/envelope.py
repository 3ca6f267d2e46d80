"""An event on the wire: CloudEvents 1.0 in Kafka's binary mode, keyed by saga."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from saga_runtime.facts import Fact

Headers = Sequence[tuple[str, bytes | None]]

ID = "ce_id"
TYPE = "ce_type"
SOURCE = "ce_source"
TIME = "ce_time"
CAUSATION_ID = "ce_causationid"
DEPLOYMENT = "ce_deployment"
TRACEPARENT = "traceparent"
ROW = "saga_row"  # on a saga's last event of each commit, and otherwise empty
SEQUENCE = "saga_seq"  # rises with the publishing service's commits


def event_id(saga_id: str, step: str) -> str:
    """Derived, not random, so that an event published twice has one id."""
    return f"{saga_id}/{step}"


def saga_of(key: str, event_id: str) -> str:
    """An event's key, unless its id shows that it is of a child of that saga."""
    saga_id = event_id.rpartition("/")[0]
    is_child = saga_id.startswith(f"{key}/") and saga_id.count("/", len(key)) == 2
    return saga_id if is_child else key


def saga_in(key: bytes, headers: Headers) -> bytes:
    """The same for a record, whose bytes may be anything."""
    event_id = header(headers, ID) or b""
    return saga_of(key.decode("latin-1"), event_id.decode("latin-1")).encode("latin-1")


class Envelope(NamedTuple):
    """An event with all but its time, which the database sets when it commits."""

    id: str
    key: str
    type: str
    source: str
    payload: str
    causation_id: str | None = None
    traceparent: str | None = None

    @classmethod
    def of(
        cls,
        event: Fact,
        source: str,
        causation_id: str | None = None,
        traceparent: str | None = None,
    ) -> Envelope:
        own_id, name = event_id(event.saga_id, event.step), type(event).__name__
        return cls(own_id, event.saga_key, name, source, event.to_json(), causation_id, traceparent)

    @property
    def saga_id(self) -> str:
        return saga_of(self.key, self.id)

    def headers(self, time: datetime, deployment: str | None = None) -> list[tuple[str, bytes]]:
        headers = [
            (TYPE, self.type.encode()),  # first, as most readers need nothing else
            (ID, self.id.encode()),
            (SOURCE, self.source.encode()),
            (TIME, _iso_format(time)),
            ("ce_specversion", b"1.0"),
            ("content-type", b"application/json"),
        ]
        if deployment:
            headers.insert(1, (DEPLOYMENT, deployment.encode()))  # the next thing that they read
        if self.causation_id:
            headers.append((CAUSATION_ID, self.causation_id.encode()))
        if self.traceparent:
            headers.append((TRACEPARENT, self.traceparent.encode()))
        return headers


@lru_cache(maxsize=16)  # all of a commit's events have its time
def _iso_format(time: datetime) -> bytes:
    return time.isoformat().encode()


def is_foreign(headers: Headers, deployment: bytes) -> bool:
    """An event that names no deployment is ours, as producers need not name one."""
    return header(headers, DEPLOYMENT) not in (deployment, None, b"")


def own_image(headers: Headers, service: bytes, deployment: bytes) -> bytes | None:
    """The image of a row, if this service of this deployment sent one with the event."""
    is_own = header(headers, SOURCE) == service and header(headers, DEPLOYMENT) == deployment
    return header(headers, ROW) if is_own else None


def header(headers: Headers, name: str) -> bytes | None:
    for key, value in headers:
        if key == name:
            return value
    return None
