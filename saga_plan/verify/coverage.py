"""Which rules the searches have run. Nothing is known of the others."""

from collections.abc import Iterable, Iterator
from typing import Any

from events import Event
from saga_plan.declared import Books, publishers, steps
from saga_plan.verify.parts import Move, is_idle
from saga_runtime.decision import DeadlinePassed
from saga_runtime.resolutions import Resolution
from saga_runtime.rulebook import Rulebook

_ADD_AN_ORDER = "add an order that leads there to its `sample_orders`"
_ADD_EXAMPLES = "give the class an `examples(order)` class method"


class Coverage:
    def __init__(self, books: Books, moves: Iterable[Move]) -> None:
        self._books = books
        self._triggers: set[tuple[str, type]] = set()
        self._effects: set[tuple[str, type]] = set()
        for move in moves:
            service = move.before.book.service
            self._effects.update((service, type(effect)) for effect in move.effects)
            # An operator is told that an action is refused if it changes nothing.
            is_action = isinstance(move.message, Resolution)
            if not (is_action and move.turn and is_idle(move.before.row, move.turn)):
                self._triggers.add((service, move.trigger))

    def is_within(self, other: "Coverage") -> bool:
        return self._triggers <= other._triggers and self._effects <= other._effects

    def gaps(self) -> Iterator[str]:
        for book in self._books:
            service = book.service
            for kind in book.rules:
                if (service, kind) not in self._triggers and _can_come(self._books, book, kind):
                    yield _unreached(book, kind, _advice(kind))
            for effect in dict.fromkeys(e for step in steps([book]) for e in step.effects):
                if (service, effect) not in self._effects:
                    yield f"{service} never gives {effect.__name__}: {_ADD_AN_ORDER}"


def unreachable(guests: Books, books: Books) -> Iterator[str]:
    """The gaps that need no search to be seen."""
    for book in books:
        if not book.rules:
            yield f"{book.service} has no rules"
        for kind in (kind for kind in book.rules if not _can_come(books, book, kind)):
            if not issubclass(kind, Event):
                yield _unreached(book, kind, f"list it in a call's `outcomes`, or {_ADD_EXAMPLES}")
            elif book in guests:
                yield _unreached(book, kind, f"name its publisher too, or {_ADD_EXAMPLES}")


def unused_options(books: Books) -> Iterator[str]:
    """The rules for optional events, such as approvals, that nobody here publishes."""
    for book in books:
        for name, event in book.events.items():
            if not _can_come(books, book, event):
                yield f"{book.service}'s rule for {name}"


def _can_come(books: Books, book: Rulebook[Any], kind: type) -> bool:
    if hasattr(kind, "examples") or kind in book.outcomes:
        return True
    if issubclass(kind, Event):
        return bool(publishers(books, kind))
    return issubclass(kind, DeadlinePassed | Resolution) or book is books[0]  # it has the clients


def _unreached(book: Rulebook[Any], kind: type, advice: str) -> str:
    rule = book.rules[kind].decide.__name__
    return f"{book.service}'s rule {rule} is never reached by {kind.__name__}: {advice}"


def _advice(kind: type) -> str:
    if kind is DeadlinePassed:
        return f"it sets no deadline; {_ADD_AN_ORDER}"
    if issubclass(kind, Resolution):
        return f"it has no escalation that this changes; {_ADD_AN_ORDER}"
    return _ADD_AN_ORDER
