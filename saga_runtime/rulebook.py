"""A service's rules, and all that their signatures declare."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from types import UnionType
from typing import Any, Never, Union, get_args, get_origin, get_type_hints

from saga_runtime.decision import AnyDecision, Available, Call, Decision, State, replace
from saga_runtime.engine.mutability import mutable_fields
from saga_runtime.facts import Driver, Fact
from saga_runtime.settings import SERVICE_NAME

Reads = Callable[[Any], Iterable[str]]


@dataclass(frozen=True)
class Rule:
    decide: Callable[..., Decision[Any, Any]]
    effects: tuple[type, ...]
    reads: Reads | None
    takes_counters: bool = False


class Rulebook[S: State]:
    """`sample_orders` are changes to the opening fact that lead the verifier elsewhere."""

    def __init__(
        self, service: str, state: type[S], sample_orders: Sequence[Mapping[str, object]] = ()
    ) -> None:
        if not re.fullmatch(SERVICE_NAME, service):
            raise ValueError(f"a service's name is in a-z, 0-9 and _, unlike {service!r}")
        self.sample_orders = sample_orders
        self.service = service
        self.state = state
        self._blank = state(order_id="")
        self._mutable_fields = mutable_fields(state)
        self.rules: dict[type, Rule] = {}
        self.events: dict[str, type[Fact]] = {}
        self.calls: dict[str, type[Call]] = {}
        self.only_under: dict[type, Driver] = {}  # the events that one driver alone needs here
        # Set if the rules come from a plan: it runs the handler of one of their calls.
        self.perform: Callable[[Call, S, Any], Awaitable[object]] | None = None
        # What of a row goes on the topic, for recovery. A hand-written state may hold any secret.
        self.image_of: Callable[[S], dict[str, object]] = lambda _: {}

    def on[Decide: Callable[..., Decision[Any, Any]]](
        self, *, reads: Reads | None = None
    ) -> Callable[[Decide], Decide]:
        """Registers `rule(message, state)` for the types that `message` is annotated with.

        `reads` names the shared counters that a message needs; the rule gets them third.
        """

        def register(decide: Decide) -> Decide:
            hints = get_type_hints(decide)
            declared = get_args(hints.pop("return", None))
            if len(declared) != 2 or len(hints) != (3 if reads else 2):
                raise TypeError(
                    f"{decide.__name__} must be annotated (message: ..., state: ..."
                    f"{', available: Available' if reads else ''}) -> Decision[state, effects]"
                )
            rule = Rule(decide, members(declared[1]), reads, takes_counters=bool(reads))
            self.add(rule, members(next(iter(hints.values()))))
            return decide

        return register

    def add(self, rule: Rule, triggers: Iterable[type]) -> None:
        for trigger in triggers:
            if trigger in self.rules:
                raise TypeError(f"{self.service} has two rules for {trigger.__name__}")
            self.rules[trigger] = rule
            if issubclass(trigger, Fact):
                self.events[trigger.__name__] = trigger
        self.calls |= {call.__name__: call for call in rule.effects if issubclass(call, Call)}

    def reads(self, kind: type, driver: Driver) -> bool:
        return kind in self.rules and self.only_under.get(kind, driver) == driver

    def blank(self, order_id: str) -> S:
        """The state of an order that this service has not heard of."""
        return replace(self._blank, order_id=order_id)

    @property
    def outcomes(self) -> set[type]:
        return {type(outcome) for call in self.calls.values() for outcome in call.outcomes}

    def decide(self, message: object, state: S, available: Available) -> AnyDecision[S]:
        rule = self.rules[type(message)]
        if self._mutable_fields:
            # A change made in place would also change the state that it is compared with.
            copies = {name: deepcopy(getattr(state, name)) for name in self._mutable_fields}
            state = replace(state, **copies)
        if rule.takes_counters:
            return rule.decide(message, state, available)
        return rule.decide(message, state)

    def counters_for(self, message: object) -> Iterable[str]:
        reads = self.rules[type(message)].reads
        return reads(message) if reads else ()


def members(annotation: Any) -> tuple[type, ...]:
    if annotation is Never:
        return ()
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
