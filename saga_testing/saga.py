"""Whole sagas in memory, on a virtual clock."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from itertools import count
from math import inf
from typing import Any, NamedTuple, cast, overload

from saga_runtime.decision import Call, DeadlinePassed, Refusal
from saga_runtime.facts import Driver, Fact
from saga_runtime.protocol.handlers import NotYet
from saga_runtime.protocol.owner import Owner
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.rows import Cancel, Performed, Signal
from saga_runtime.protocol.samples import sample_of
from saga_runtime.rulebook import Rulebook
from saga_testing.plans import app_of, call_of, default_plan, with_id
from saga_testing.simulator import Simulator
from saga_testing.turn import Answer

_MAX_TURNS = 100_000


class Happening(NamedTuple):
    at_s: float
    service: str
    order_id: str
    effect: Fact | Call
    cause: object  # the message that the rule was given

    @property
    def saga_id(self) -> str:
        return self.order_id


class _Due(NamedTuple):
    timer: int


class Saga:
    """A plan's services, and any rulebooks beside them. With no plan, it runs the default app's.

    Each action runs until all are waiting for time to pass. Events arrive in order. A handler that
    calls a provider or runs SQL is never run: it succeeds at once, unless `answer` says otherwise.
    Plain handlers do run, and `stock` is their counters. A saga's id is "A" unless it is given one.
    """

    def __init__(
        self,
        *parts: Plan | Rulebook[Any],
        stock: Mapping[str, int] | None = None,
        driver: Driver = "choreography",
    ) -> None:
        plans = [part for part in parts if isinstance(part, Plan)] or [default_plan()]
        if len(plans) > 1:
            raise TypeError("a Saga runs one plan")
        self.plan = plan = plans[0]
        self.driver = driver  # for the sagas that start from now on
        self.now_s = 0.0
        self._started_at_s: dict[str, float] = {}
        self.log: list[Happening] = []
        app = app_of(plan)
        self._members = [app.member(plan, service) for service in plan.services]
        books = [member.rules for member in self._members]
        books += [part for part in parts if not isinstance(part, Plan)]
        if stock is None:
            stock = getattr(app.tool(plan, "testing"), "STOCK", {})
        self._world = Simulator(books, stock or {})
        self.on_hand, self.reserved = self._world.on_hand, self._world.reserved
        self._inbox: deque[tuple[str, str, object]] = deque()
        self._stopped: dict[str, list[tuple[str, str, object]]] = {}
        self._answers = defaultdict[type[Call], deque[tuple[object, float]]](deque)
        self._losses = Counter[type[Fact]]()
        self._timers: list[tuple[float, int, str, str, object]] = []
        self._latest_timers: dict[tuple[str, str], int] = {}  # an earlier deadline is void
        self._numbers = count()

    @overload
    def start(self, service: Fact) -> Any: ...
    @overload
    def start(self, service: str) -> None: ...
    def start(self, service: Fact | str) -> Any:
        """Given an opening fact, starts a saga and returns its row. Given a name, undoes `stop`."""
        if not isinstance(service, str):
            return self.place(service)
        if service not in self._stopped:
            raise ValueError(f"{service!r} is not a service that has been stopped")
        self._inbox.extend(self._stopped.pop(service))
        return self._run()

    def place(self, order: Fact) -> Any:
        if not isinstance(order, self.plan.opening):
            name = self.plan.opening.__name__
            raise TypeError(f"{self.plan.name} starts with {name}: give an instance, {name}(...)")
        opening, owner = with_id(order), cast(Owner[Any], self._members[0])
        self._started_at_s.setdefault(opening.saga_id, self.now_s)
        self.ask(
            self.plan.owner,
            opening.saga_id,
            owner.start_request(opening, fingerprint="", driver=self.driver),
        )
        return self.row(opening.saga_id)

    def cancel(self, order_id: str = "A") -> Any:
        self.ask(self.plan.owner, order_id, Cancel())
        return self.row(order_id)

    def signal(
        self, fact: Fact | type[Fact], refusal: Refusal | None = None, *, saga_id: str = "A"
    ) -> Any:
        """Posts a signal's fact or its own refusal, or refuses it: `signal(Approved, refusal)`."""
        kind = fact if isinstance(fact, type) else type(fact)
        steps = (step for version in self.plan.versions for step in version.steps if step.signal)
        if not (step := next((s for s in steps if kind in (s.fact, s.refusal)), None)):
            raise ValueError(f"{kind.__name__} is not a signal of {self.plan.name}")
        if isinstance(fact, Fact):
            saga_id = fact.saga_id or saga_id
        outcome = refusal or (fact if isinstance(fact, Fact) else self._sample(fact))
        self.ask(step.service, saga_id, Signal(step.name, outcome))
        return self.row(saga_id)

    def ask(self, service: str, order_id: str, request: object) -> None:
        """Any other request, such as an operator's `Retry()`."""
        self._inbox.append((service, order_id, request))
        self._run()

    def answer(
        self, call: type[Fact] | type[Call], outcome: object = None, after_s: float = 0
    ) -> None:
        """The next try of that step, undo or call gets `outcome`, or success, after so long."""
        if not (isinstance(call, type) and issubclass(call, Fact | Call)):
            raise TypeError(
                "`answer` takes the class of the step's fact first, not its handler or an instance"
            )
        if issubclass(call, Fact):
            call, outcome = self._as_call(call, outcome)
        self._answers[call].append((call.outcomes[0] if outcome is None else outcome, after_s))

    def lose(self, event: type[Fact]) -> None:
        """The next such event reaches nobody."""
        self._losses[event] += 1

    def stop(self, service: str) -> None:
        self._stopped.setdefault(self._world.books[service].service, [])

    def advance(self, seconds: float) -> None:
        until_s = self.now_s + seconds
        while self._timers and self._timers[0][0] <= until_s:
            self.now_s, number, service, saga_id, message = heapq.heappop(self._timers)
            is_deadline = isinstance(message, DeadlinePassed)
            self.ask(service, saga_id, _Due(number) if is_deadline else message)
        self.now_s = until_s

    def row(self, saga_id: str = "A") -> Any:
        """The saga as the plan's own service has it: `saga`, `status`, `unwinding` and the rest."""
        return self.state(self.plan.owner, saga_id)

    def order(self, order_id: str = "A") -> Any:
        """The checkout's name for `row`."""
        return self.row(order_id)

    def state(self, service: str, order_id: str = "A") -> Any:
        return self._world.row(service, order_id).state

    def facts(self, saga_id: str = "A") -> list[Fact]:
        """All that have been published, oldest first."""
        effects = (happening.effect for happening in self.log if happening.saga_id == saga_id)
        return [effect for effect in effects if isinstance(effect, Fact)]

    def events(self, order_id: str = "A") -> list[type[Fact]]:
        return [type(fact) for fact in self.facts(order_id)]

    def _sample(self, kind: type[Fact]) -> Fact:
        return sample_of(kind, self.plan.examples)

    def _as_call(self, kind: type[Fact], outcome: object) -> tuple[type[Call], object]:
        calls = (call_of(member, kind) for member in self._members)
        if not (call := next(filter(None, calls), None)):
            raise ValueError(
                f"{kind.__name__} has no handler that calls a provider or runs SQL:"
                " a plain handler gives its own answer, and a signal is posted with `signal`"
            )
        declared = call.outcomes
        if isinstance(declared[0], Performed):
            facts = [type(each.fact) for each in declared if isinstance(each, Performed)]
            if isinstance(outcome, Fact) and type(outcome) in facts:
                return call, Performed(outcome)
            is_allowed = isinstance(outcome, Refusal) or (
                isinstance(outcome, NotYet) and not call.in_transaction
            )
        else:  # a `Call` class that its service wrote, with outcomes of its own
            is_allowed = type(outcome) in map(type, declared)
        if outcome is not None and not is_allowed:
            raise TypeError(f"{kind.__name__} cannot be answered with {outcome!r}")
        return call, outcome

    def _run(self) -> None:
        for _ in range(_MAX_TURNS):
            if not self._inbox:
                return
            service, saga_id, message = waiting = self._inbox.popleft()
            key = service, saga_id
            if service in self._stopped:
                self._stopped[service].append(waiting)
            elif not isinstance(message, _Due):
                self._turn(service, saga_id, message)
            elif key in self._world.deadlines and self._latest_timers[key] == message.timer:
                age_s = self.now_s - self._started_at_s.get(saga_id, -inf)
                self._turn(service, saga_id, DeadlinePassed(age_s))
        raise AssertionError("the services keep each other busy for ever")

    def _turn(self, service: str, saga_id: str, message: object) -> None:
        turn = self._world.apply(service, saga_id, message)
        if turn.deadline_s is not None:
            timer = self._set_timer(turn.deadline_s, service, saga_id, DeadlinePassed())
            self._latest_timers[service, saga_id] = timer
        self.log += [Happening(self.now_s, service, saga_id, e, message) for e in turn.effects]
        for event in turn.published:
            self._publish(event)
        if turn.called:
            self._call(service, saga_id, turn.called)

    def _publish(self, event: Fact) -> None:
        if self._losses[type(event)]:
            self._losses[type(event)] -= 1
        else:
            readers = self._world.readers(event)
            self._inbox.extend((reader, event.saga_id, event) for reader in readers)

    def _call(self, service: str, saga_id: str, call: Call) -> None:
        scripted = self._answers[type(call)]
        outcome, after_s = scripted.popleft() if scripted else (call.outcomes[0], 0)
        if delay_s := call.wait_s + after_s:
            self._set_timer(delay_s, service, saga_id, Answer(outcome))
        else:
            self._inbox.append((service, saga_id, Answer(outcome)))

    def _set_timer(self, in_s: float, service: str, saga_id: str, message: object) -> int:
        number = next(self._numbers)
        heapq.heappush(self._timers, (self.now_s + in_s, number, service, saga_id, message))
        return number
