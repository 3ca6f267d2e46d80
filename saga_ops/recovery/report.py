"""What a recovery did, and what it could not know."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from saga_runtime.values import printable

_EXAMPLES = 20


@dataclass
class Report:
    service: str
    is_dry_run: bool
    stood_at: datetime | None = None  # when the backup last read the topic
    sagas_seen: int = 0
    adopted: int = 0
    redone: int = 0
    applied: int = 0
    calls: int = 0
    left: int = 0
    starts_sagas: bool = False
    doubts: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def lines(self) -> Iterator[str]:
        since = f"since {self.stood_at:%Y-%m-%d %H:%M:%S} UTC" if self.stood_at else "since then"
        yield f"{self.service}: {'would be' if self.is_dry_run else 'is'} recovered"
        counts = {
            "rows adopted from what it had published": self.adopted,
            "SQL handlers run again": self.redone,
            "events applied": self.applied,
            "provider calls settled": self.calls,
            "events left for the service to decide, as they need SQL or a counter": self.left,
        }
        yield from (f"  {n:>9,}  {what}" for what, n in counts.items() if n or "rows" in what)
        for doubt, subjects in self.doubts.items():
            more = f", and {len(subjects) - _EXAMPLES:,} more" * (len(subjects) > _EXAMPLES)
            yield f"  Look at these: {doubt}"
            yield f"    {', '.join(map(printable, subjects[:_EXAMPLES]))}{more}"
        yield f"  The topic cannot tell what else was lost {since}:"
        if self.starts_sagas:
            yield "    - a saga or a cancellation that was accepted, but not yet published."
            yield "      Have clients send those of its last moments again: that is safe."
        else:
            yield "    - writes outside sagas, such as a stock level, and any signal or operator's"
            yield "      action that published nothing. Redo those before you start the service."
        yield "    - erasures. Run `saga erase` again for them."
