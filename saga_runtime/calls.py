"""What a service with hand-written rules gives the runtime, so that it can make their calls."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from saga_runtime.decision import Call, CallContext, State


@dataclass(frozen=True)
class Provider[S: State]:
    name: str
    # Returns the call's final outcome, or raises if that is unknown. It must be safe to repeat.
    perform: Callable[[Call, S, CallContext], Awaitable[object]]
    close: Callable[[], Awaitable[None]] | None = None  # awaited after its last call
