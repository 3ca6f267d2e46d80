"""Whole sagas in memory, on a virtual clock."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple

from events import Event, OrderCreated
from order_svc.state import Cancel, Order, Place
from saga_plan.participants import rulebooks
from saga_runtime.decision import Call, DeadlinePassed
from saga_runtime.engine.batch import Row
from saga_runtime.rulebook import Rulebook
from saga_testing.turn import Answer, take_turn

_MAX_TURNS = 100_000


class Happening(NamedTuple):
    at_s: float
    service: str
    order_id: str
    effect: Event | Call
    cause: object  # the message that the rule was given


class Saga:
    """The four services and `extra`. Each action runs until all are waiting for time to pass.

    Events arrive in order, and providers succeed at once, unless told otherwise.
    """

    def __init__(self, *extra: Rulebook[Any], stock: Mapping[str, int] | None = None) -> None:
        self.now_s = 0.0
        self.log: list[Happening] = []
        self.on_hand = Counter({"SKU-77": 100} if stock is None else stock)
        self.reserved = Counter[str]()
        self._books = {book.service: book for book in (*rulebooks(), *extra)}
        self._rows: dict[tuple[str, str], Row[Any]] = {}
        self._inbox: deque[tuple[str, str, object]] = deque()
        self._stopped: dict[str, list[tuple[str, str, object]]] = {}
        self._answers = defaultdict[type[Call], deque[tuple[object, float]]](deque)
        self._losses = Counter[type[Event]]()
        self._timers: list[tuple[float, int, str, str, object]] = []
        self._deadlines: dict[tuple[str, str], int] = {}  # the timer that still counts
        self._numbers = count()

    def place(self, order: OrderCreated) -> Order:
        self.ask("order", order.order_id, Place(order, fingerprint=""))
        return self.order(order.order_id)

    def cancel(self, order_id: str = "A") -> Order:
        self.ask("order", order_id, Cancel())
        return self.order(order_id)

    def ask(self, service: str, order_id: str, request: object) -> None:
        self._inbox.append((service, order_id, request))
        self._run()

    def answer(self, call: type[Call], outcome: object = None, after_s: float = 0) -> None:
        """The next such call gets `outcome`, by default its success, after so long."""
        self._answers[call].append((outcome or call.outcomes[0], after_s))

    def lose(self, event: type[Event]) -> None:
        """The next such event reaches nobody."""
        self._losses[event] += 1

    def stop(self, service: str) -> None:
        self._stopped.setdefault(self._books[service].service, [])

    def start(self, service: str) -> None:
        self._inbox.extend(self._stopped.pop(service))
        self._run()

    def advance(self, seconds: float) -> None:
        until_s = self.now_s + seconds
        while self._timers and self._timers[0][0] <= until_s:
            self.now_s, number, service, order_id, message = heapq.heappop(self._timers)
            is_deadline = isinstance(message, DeadlinePassed)
            self.ask(service, order_id, _Due(number) if is_deadline else message)
        self.now_s = until_s

    def order(self, order_id: str = "A") -> Order:
        order: Order = self.state("order", order_id)
        return order

    def state(self, service: str, order_id: str = "A") -> Any:
        return self._row(service, order_id).state

    def events(self, order_id: str = "A") -> list[type[Event]]:
        effects = (happening.effect for happening in self.log if happening.order_id == order_id)
        return [type(effect) for effect in effects if isinstance(effect, Event)]

    def _row(self, service: str, order_id: str) -> Row[Any]:
        return self._rows.get((service, order_id)) or Row(self._books[service].blank(order_id))

    def _run(self) -> None:
        for _ in range(_MAX_TURNS):
            if not self._inbox:
                return
            service, order_id, message = waiting = self._inbox.popleft()
            if service in self._stopped:
                self._stopped[service].append(waiting)
            elif not isinstance(message, _Due):
                self._turn(service, order_id, message)
            elif self._deadlines.get((service, order_id)) == message.timer:
                self._turn(service, order_id, DeadlinePassed())
        raise AssertionError("the services keep each other busy for ever")

    def _turn(self, service: str, order_id: str, message: object) -> None:
        book = self._books[service]
        skus = (
            book.counters_for(message)
            if service == "inventory" and isinstance(message, Event)
            else ()
        )
        available = {sku: self.on_hand[sku] - self.reserved[sku] for sku in skus}
        turn = take_turn(book, self._row(service, order_id), message, available)
        self._rows[service, order_id] = turn.row
        for sku, (held, total) in turn.counters.items() if service == "inventory" else ():
            self.reserved[sku] += held
            self.on_hand[sku] += total
        if turn.resets_deadline:
            self._deadlines.pop((service, order_id), None)
        if turn.deadline_s is not None:
            timer = self._set_timer(turn.deadline_s, service, order_id, DeadlinePassed())
            self._deadlines[service, order_id] = timer
        for event in turn.published:
            self.log.append(Happening(self.now_s, service, order_id, event, message))
            self._publish(event)
        if turn.called:
            self.log.append(Happening(self.now_s, service, order_id, turn.called, message))
            self._call(service, order_id, turn.called)

    def _publish(self, event: Event) -> None:
        if self._losses[type(event)]:
            self._losses[type(event)] -= 1
        else:
            readers = (name for name, book in self._books.items() if type(event) in book.rules)
            self._inbox.extend((reader, event.order_id, event) for reader in readers)

    def _call(self, service: str, order_id: str, call: Call) -> None:
        scripted = self._answers[type(call)]
        outcome, after_s = scripted.popleft() if scripted else (call.outcomes[0], 0)
        if delay_s := call.wait_s + after_s:
            self._set_timer(delay_s, service, order_id, Answer(outcome))
        else:
            self._inbox.append((service, order_id, Answer(outcome)))

    def _set_timer(self, in_s: float, service: str, order_id: str, message: object) -> int:
        number = next(self._numbers)
        heapq.heappush(self._timers, (self.now_s + in_s, number, service, order_id, message))
        return number


class _Due(NamedTuple):
    timer: int
