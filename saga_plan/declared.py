"""What the rules' signatures say, with nothing run."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from saga_runtime.app import App
from saga_runtime.decision import Call, DeadlinePassed, Role
from saga_runtime.facts import Fact, Undo
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.steps import Step as PlanStep
from saga_runtime.rulebook import Rulebook

Books = Sequence[Rulebook[Any]]


class Step(NamedTuple):
    service: str
    rule: str
    triggers: tuple[type, ...]
    effects: tuple[type, ...]


def books_of(app: App, participants: Books = ()) -> list[Rulebook[Any]]:
    """The rules that the app's plans compile to, and then the hand-written ones."""
    members = (member for service in app.services for member in app.members(service))
    return [*(member.rules for member in members), *participants]


def steps(books: Books) -> Iterator[Step]:
    for book in books:
        for rule in dict.fromkeys(book.rules.values()):
            triggers = tuple(trigger for trigger, its in book.rules.items() if its is rule)
            yield Step(book.service, rule.decide.__name__, triggers, rule.effects)


def publishers(books: Books, event: type[Fact]) -> list[str]:
    return list(dict.fromkeys(step.service for step in steps(books) if event in step.effects))


def readers(books: Books, event: type[Fact]) -> list[str]:
    return [book.service for book in books if event in book.rules]


def facts_of(books: Books) -> list[type[Fact]]:
    """Those that these rules read or publish."""
    kinds = (kind for step in steps(books) for kind in (*step.triggers, *step.effects))
    return list(dict.fromkeys(kind for kind in kinds if issubclass(kind, Fact)))


def mark(kind: type) -> str | None:
    """What a reader of the plan must not miss about a message."""
    if kind is DeadlinePassed:
        return "deadline"
    if issubclass(kind, Undo) or (issubclass(kind, Call) and kind.role is Role.UNDO):
        return "compensation"
    if issubclass(kind, Call) and kind.role in (Role.PIVOT, Role.IRREVERSIBLE):
        return str(kind.role.value)
    return None


def mark_of(step: PlanStep, plan: Plan) -> str | None:
    if step is plan.pivot:
        return "pivot"
    return "irreversible" if step in plan.steps_after_pivot and not step.undone else None
