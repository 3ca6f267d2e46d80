"""Given, when, then, for one service's rules."""

from dataclasses import dataclass

from saga_runtime.decision import Available, Call, State
from saga_runtime.engine.batch import Row
from saga_runtime.facts import Fact
from saga_runtime.rulebook import Rulebook
from saga_testing.turn import Answer, take_turn


@dataclass(frozen=True)
class Story[S: State]:
    _rules: Rulebook[S]
    _row: Row[S]
    _available: Available
    effects: tuple[Fact | Call, ...] = ()  # of the last message

    @property
    def state(self) -> S:
        return self._row.state

    def when(self, message: object) -> Story[S]:
        """An event, an answer to the open call, `DeadlinePassed()`, or a request."""
        if type(message) not in self._rules.rules:
            raise AssertionError(f"{self._rules.service} has no rule for {type(message).__name__}")
        is_answer = type(message) in self._rules.outcomes
        turn = take_turn(
            self._rules, self._row, Answer(message) if is_answer else message, self._available
        )
        return Story(self._rules, turn.row, self._available, turn.effects)

    def then(self, *expected: Fact | Call | type, **fields: object) -> Story[S]:
        """Exactly these events, then this call, each as a value or a type; and these fields."""
        matches = len(expected) == len(self.effects) and all(
            wanted in (effect, type(effect))
            for wanted, effect in zip(expected, self.effects, strict=True)
        )
        if not matches:
            raise AssertionError(f"expected {list(expected)}, but got {list(self.effects)}")
        for name, wanted in fields.items():
            if (found := getattr(self.state, name)) != wanted:
                raise AssertionError(f"expected {name} = {wanted!r}, but got {found!r}")
        return self


def given[S: State](
    rules: Rulebook[S], *history: object, order_id: str = "A", available: Available | None = None
) -> Story[S]:
    story = Story(rules, Row(rules.blank(order_id)), available or {})
    for message in history:
        story = story.when(message)
    return story
