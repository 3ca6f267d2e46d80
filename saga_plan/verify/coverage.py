"""What the searches have reached: a plan's steps, and a guest's rules."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from saga_plan.verify.moves import Move
from saga_plan.verify.subject import Cast, Subject
from saga_runtime.decision import DeadlinePassed, Role
from saga_runtime.facts import Fact
from saga_runtime.resolutions import Resolution
from saga_runtime.rulebook import Rulebook

Books = Sequence[Rulebook[Any]]

_ADD_AN_ORDER = "add an order that leads there to its `sample_orders`"
_ADD_EXAMPLES = "give the class an `examples(order)` class method"


class Coverage:
    def __init__(self, moves: Iterable[Move]) -> None:
        self.done: set[type[Fact]] = set()
        self._corrections: set[object] = set()
        self._triggers: set[tuple[str, type]] = set()
        self._effects: set[tuple[str, type]] = set()
        for move in moves:
            service = move.before.service
            self.done.update(move.after.deeds.done)
            self._corrections.update(move.after.ledger.corrections)
            self._effects.update((service, type(effect)) for effect in move.effects)
            # An operator is told that an action is refused if it changes nothing.
            if not (isinstance(move.message, Resolution) and move.is_idle):
                self._triggers.add((service, move.trigger))

    def is_within(self, other: Coverage) -> bool:
        return self._triggers <= other._triggers and self._effects <= other._effects

    def gaps(self, subject: Subject) -> Iterator[str]:
        """The protocol's rules declare all that their service can do, so only a guest's count."""
        cast = subject.cast
        for book in cast.books:
            for action in subject.checks.corrections(book):
                if action not in self._corrections:
                    yield f"{book.service} never accepts an operator's {action}"
        for book in cast.guests:
            service = book.service
            for kind in book.rules:
                if (service, kind) not in self._triggers and _can_come(cast.books, book, kind):
                    yield _unreached(book, kind, _advice(kind))
            for effect in dict.fromkeys(e for rule in book.rules.values() for e in rule.effects):
                if (service, effect) not in self._effects:
                    yield f"{service} never gives {effect.__name__}: {_ADD_AN_ORDER}"


def declared_flaws(cast: Cast) -> Iterator[str]:
    """Those that need no search to be seen."""
    for book in cast.books:
        service = book.service
        for name, event in book.events.items():
            if not (_is_published(cast.books, event) or event.is_optional):
                yield f"{service} waits for {name}, which nobody publishes"
        undone = {call.ends for call in book.calls.values() if call.role is Role.UNDO}
        for name, call in book.calls.items():
            if not call.outcomes:
                yield f"{service} calls {name}, which declares no outcomes"
            for outcome in {type(outcome) for outcome in call.outcomes} - book.rules.keys():
                yield f"{service} has no rule for {outcome.__name__}, an outcome of {name}"
            is_by_hand = call in cast.own_calls or call not in cast.fact_of
            pivot = cast.plan.pivot
            is_final = pivot and not pivot.undone and cast.fact_of.get(call) is pivot.fact
            if (
                is_by_hand
                and not is_final
                and call.role in (Role.HOLD, Role.PIVOT)
                and call not in undone
            ):
                yield f"{service} calls {name}, a {call.role.value} with no undo"
    for book in cast.guests:
        if not book.rules:
            yield f"{book.service} has no rules"
        for kind in (kind for kind in book.rules if not _can_come(cast.books, book, kind)):
            if issubclass(kind, Fact):
                yield _unreached(book, kind, f"name its publisher too, or {_ADD_EXAMPLES}")
            else:
                yield _unreached(book, kind, f"list it in a call's `outcomes`, or {_ADD_EXAMPLES}")


def unused_options(books: Books) -> Iterator[str]:
    """The rules for optional events, such as approvals, that nobody here publishes."""
    for book in books:
        for name, event in book.events.items():
            if not _can_come(books, book, event):
                yield f"{book.service}'s rule for {name}"


def _can_come(books: Books, book: Rulebook[Any], kind: type) -> bool:
    if hasattr(kind, "examples") or kind in book.outcomes:
        return True
    if issubclass(kind, Fact):
        return _is_published(books, kind)
    return issubclass(kind, DeadlinePassed | Resolution)


def _is_published(books: Books, kind: type[Fact]) -> bool:
    return any(kind in rule.effects for book in books for rule in book.rules.values())


def _unreached(book: Rulebook[Any], kind: type, advice: str) -> str:
    rule = book.rules[kind].decide.__name__
    return f"{book.service}'s rule {rule} is never reached by {kind.__name__}: {advice}"


def _advice(kind: type) -> str:
    if kind is DeadlinePassed:
        return f"it sets no deadline; {_ADD_AN_ORDER}"
    if issubclass(kind, Resolution):
        return f"it has no escalation that this changes; {_ADD_AN_ORDER}"
    return _ADD_AN_ORDER
