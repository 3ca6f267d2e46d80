"""What the plan's own service and its participants have in common."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Generic, TypeVar

from saga_runtime.decision import Adjustment, AnyDecision, Available, Call, Decision, replace
from saga_runtime.facts import Fact, Setback, Signed
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.route import Route, Routes
from saga_runtime.protocol.rows import PlanRow
from saga_runtime.rulebook import Reads, Rule, Rulebook

R = TypeVar("R", bound=PlanRow)
F = TypeVar("F", bound=Fact)


class Turn(Generic[R]):
    """A decision in the making: one message's effect on one row."""

    __slots__ = ("adjustments", "available", "deadline_s", "effects", "message", "route", "row")

    def __init__(self, row: R, route: Route, message: object, available: Available) -> None:
        self.row = row
        self.route = route
        self.message = message
        self.available = available
        self.effects: list[Fact | Call] = []
        self.adjustments: list[Adjustment] = []
        self.deadline_s: float | None = None

    def change(self, **fields: Any) -> None:
        self.row = replace(self.row, **fields)


React = Callable[[Turn[R], Any], None]


class Member(Generic[R]):
    """One service's share of a plan, as a `Rulebook`.

    By default a row keeps facts as JSON. A service with a table of its own shape overrides
    `remember`, `knows` and `recall`, to keep them in columns.
    """

    row_type: ClassVar[type[Any]]
    table = ""  # by default, one that the runtime makes

    def __init__(self, plan: Plan, service: str) -> None:
        self.plan = plan
        self.service = service
        self.routes = Routes(plan)
        self.rules = Rulebook[R](service, self.row_type)

    def remember(self, turn: Turn[R], fact: Fact) -> None:
        kept = turn.row.facts or {}
        if fact.saga_label not in kept:
            turn.change(facts={**kept, fact.saga_label: _stored_form(fact)})

    def knows(self, row: R, label: str) -> bool:
        return bool(row.facts and label in row.facts)

    def recall(self, row: R, kind: type[F], label: str | None = None) -> F | None:
        stored = row.facts and row.facts.get(label or kind.__name__)
        return kind.model_validate_json(stored) if stored else None

    def published(self, row: R) -> list[str]:
        """The labels of the facts that this row proves were written to the outbox."""
        raise NotImplementedError

    def _new(self, turn: Turn[R], kind: type[F], **fields: Any) -> F:
        """A fact of this saga. It is given those of `fields` that it has."""
        fields[kind.model_fields["saga_id"].alias or "saga_id"] = turn.row.order_id
        if turn.row.terms:
            fields["saga_terms"] = turn.row.terms
        if issubclass(kind, Signed):
            fields["participant"] = self.service
        return kind(**fields)

    def _stamped(self, turn: Turn[R], fact: F, **fields: Any) -> F:
        """A handler's or a remembered fact, with what the runtime fills in."""
        row = turn.row
        if not isinstance(fact, Setback):
            fields.pop("unwinding", None)
        if fields or fact.saga_id != row.order_id or fact.saga_terms is not row.terms:
            filled = {"saga_id": row.order_id, "saga_terms": row.terms, **fields}
            return fact.model_copy(update=filled)
        return fact

    def _on(
        self,
        kinds: Iterable[type],
        react: React[R],
        effects: Iterable[type],
        reads: Reads | None = None,
    ) -> None:
        """Adds a rule, for those of `kinds` that have none yet."""
        routes, finish = self.routes, self._finish

        def decide(message: object, row: R, available: Available) -> AnyDecision[R]:
            terms = row.terms or getattr(message, "saga_terms", None)
            if terms and not row.is_open and routes.is_retired(terms) and not _undoes(message, row):
                return Decision(row)
            route = routes.of(terms)
            if not self._takes_part(route):
                return Decision(row)
            turn = Turn(
                row if terms is row.terms else replace(row, terms=terms), route, message, available
            )
            react(turn, message)
            finish(turn)
            adjust = turn.adjustments
            return Decision(
                turn.row,
                *turn.effects,
                deadline_s=turn.deadline_s,
                adjust=adjust[0] if len(adjust) == 1 else adjust or None,
            )

        decide.__name__ = react.__name__.lstrip("_")
        rule = Rule(decide, tuple(dict.fromkeys(effects)), reads, takes_counters=True)
        self.rules.add(
            rule, [kind for kind in dict.fromkeys(kinds) if kind not in self.rules.rules]
        )

    def _takes_part(self, route: Route) -> bool:
        return True

    def _finish(self, turn: Turn[R]) -> None:
        """Runs after each rule."""


def _stored_form(fact: Fact) -> str:
    return (
        fact.model_copy(update={"saga_terms": None}).to_json()
        if fact.saga_terms
        else fact.to_json()
    )


def _undoes(message: object, row: PlanRow) -> bool:
    """A late undo of a step that stands must wait for its version, even one that was dropped."""
    return isinstance(message, Setback) and row.terms is not None and row.unwinding is None
