"""Every service's rows, calls, deadlines and counters in memory. Its user says what comes next."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from saga_runtime.engine.batch import Row
from saga_runtime.facts import Fact
from saga_runtime.rulebook import Rulebook
from saga_testing.turn import Turn, take_turn


class Simulator:
    def __init__(self, books: Iterable[Rulebook[Any]], stock: Mapping[str, int]) -> None:
        self.books = {book.service: book for book in books}
        self.rows: dict[str, dict[str, Row[Any]]] = {service: {} for service in self.books}
        self.deadlines: dict[tuple[str, str], float] = {}  # as set, by service and saga
        self.on_hand = Counter(stock)
        self.reserved = Counter[str]()
        # Services share no tables, so a counter belongs to the first that reads it.
        self._counter_owners: dict[str, str] = {}

    def row(self, service: str, saga_id: str) -> Row[Any]:
        return self.rows[service].get(saga_id) or Row(self.books[service].blank(saga_id))

    def readers(self, event: Fact) -> list[str]:
        kind, driver = type(event), event.saga_driver
        return [service for service, book in self.books.items() if book.reads(kind, driver)]

    def apply(self, service: str, saga_id: str, message: object) -> Turn:
        """Gives a service an event, an `Answer`, `DeadlinePassed()` or a request, and commits."""
        row = self.row(service, saga_id)
        turn = take_turn(self.books[service], row, message, partial(self._free, service))
        self.rows[service][saga_id] = turn.row
        for name, (held, total) in turn.counters.items():
            if self._owns(service, name):
                self.reserved[name] += held
                self.on_hand[name] += total
        if turn.resets_deadline:
            self.deadlines.pop((service, saga_id), None)
        if turn.deadline_s is not None:
            self.deadlines[service, saga_id] = turn.deadline_s
        return turn

    def _free(self, service: str, name: str) -> int | None:
        if name in self.on_hand and self._owns(service, name):
            return self.on_hand[name] - self.reserved[name]
        return None

    def _owns(self, service: str, name: str) -> bool:
        return self._counter_owners.setdefault(name, service) == service
