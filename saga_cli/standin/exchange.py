"""What passes between the server and the two providers that it plays."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

Json = dict[str, Any]


class ApiError(Exception):
    """The fields are those of the provider's `error` object."""

    def __init__(self, status: int, **fields: object) -> None:
        self.status = status
        self.fields = fields


class Operation(NamedTuple):
    name: str
    order_id: str | None
    act: Callable[[], Json]
    # What is busy while it runs. At Stripe this is the idempotency key.
    key: str | None = None


class Api(Protocol):
    replays: bool  # whether a key's first answer is kept

    def route(self, method: str, path: list[str], params: Json, key: str | None) -> Operation:
        """Raises for a request that is not valid, which at Stripe uses up no key."""

    def error(self, status: int) -> ApiError:
        """Its way of saying 401, 409, 429 or 500."""
