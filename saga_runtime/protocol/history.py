"""An orchestrated saga's log of steps, which its row in the plan's own service keeps."""

from collections.abc import Iterable
from typing import Literal, cast

from typing_extensions import TypedDict

# "skipped": it was called off, and had left nothing to undo.
StepStatus = Literal["started", "done", "failed", "compensating", "compensated", "skipped"]


class LoggedStep(TypedDict):
    service: str
    step: str
    status: StepStatus


def entry_for(service: str, step: str, status: StepStatus) -> str:
    """Plain words, so that the column reads well in `psql`."""
    return f"{service} {step} {status}"


def logged_steps(history: Iterable[str]) -> list[LoggedStep]:
    """Oldest first."""
    return [
        LoggedStep(service=service, step=step, status=cast(StepStatus, status))
        for service, step, status in map(str.split, history)
    ]
