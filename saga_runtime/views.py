"""A saga as the HTTP routes show it, and as the client returns it."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from saga_runtime.protocol.history import LoggedStep
from saga_runtime.protocol.rows import Saga, Status


class SagaView(TypedDict):
    saga_id: str
    status: Status | None
    saga: Saga
    failed_step: str | None
    reason: str | None
    compensations_run: list[str]
    facts: NotRequired[dict[str, dict[str, Any]]]  # by name, with secrets masked; not in a list
    steps: NotRequired[list[LoggedStep]]  # under orchestration, oldest first; not in a list
    overdue: NotRequired[bool]  # past its deadline, which waits for the service to catch up


class SagaPage(TypedDict):
    sagas: list[SagaView]
    next: str | None  # pass it as `after`
