"""What an operator can do about an escalation. A rule that changes nothing has refused it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Retry:
    """Try again now, rather than at the next deadline. For an overdue hold, ask for the verdict."""

    fields: Mapping[str, Any] = field(default_factory=dict, hash=False)  # corrections, as JSON data


@dataclass(frozen=True)
class MarkDone:
    """A person did the step, outside this system."""

    fields: Mapping[str, Any] = field(
        default_factory=dict, hash=False
    )  # of the step's fact, as JSON data


@dataclass(frozen=True)
class Abandon:
    """Give up on the saga, and undo what can be undone."""


Resolution = Retry | MarkDone | Abandon
