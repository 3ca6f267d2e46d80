"""Every type of event, by its name on the wire."""

from events import contracts
from events.contracts import Event

_KINDS = (Event, contracts.Verdict, contracts.Setback, contracts.Undo, contracts.Signed)

EVENT_TYPES: dict[str, type[Event]] = {
    name: member
    for name, member in vars(contracts).items()
    if isinstance(member, type) and issubclass(member, Event) and member not in _KINDS
}
