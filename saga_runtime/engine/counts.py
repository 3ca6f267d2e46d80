"""The counters that a batch has read, and those that its rules asked for in vain."""

from collections.abc import Container, Mapping
from typing import Any


class Counts(dict[str, int]):
    """A handler may name a counter only once it sees its saga. The batch is then decided again."""

    def __init__(self, available: Mapping[str, int], looked_up: Container[str] | None) -> None:
        """`looked_up` is None for a service that has no counters."""
        super().__init__(available)
        self._looked_up = looked_up
        self.unread: set[str] = set()

    def get(self, key: str, default: Any = None, /) -> Any:
        if key in self:
            return self[key]
        if self._looked_up is not None and key not in self._looked_up:
            self.unread.add(key)
        return default
