"""What the plan's own service and its participants have in common."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, ClassVar

from saga_runtime.decision import Adjustment, AnyDecision, Available, Call, Decision, replace
from saga_runtime.facts import DRIVERS, Driver, Fact, Setback, Signed
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.route import Route, Routes
from saga_runtime.protocol.rows import PlanRow, is_unredone
from saga_runtime.resolutions import MarkDone
from saga_runtime.rulebook import Reads, Rule, Rulebook

_new_object, _set_attribute = object.__new__, object.__setattr__


class Turn[R: PlanRow]:
    """A decision in the making: one message's effect on one row."""

    __slots__ = (
        "adjustments",
        "available",
        "deadline_s",
        "effects",
        "has_setback",
        "message",
        "route",
        "row",
    )

    def __init__(self, row: R, route: Route, message: object, available: Available) -> None:
        self.row = row
        self.route = route
        self.message = message
        self.available = available
        self.effects: list[Fact | Call] = []
        self.adjustments: list[Adjustment] = []
        self.deadline_s: float | None = None
        self.has_setback = False  # whether a refusal, an undo or a skip was heard or said in it

    def change(self, **fields: Any) -> None:
        """`replace`, without its check of the names: this runs some thirty times in a saga."""
        row = self.row
        self.row = changed = _new_object(row.__class__)
        _set_attribute(changed, "__dict__", row.__dict__ | fields)

    def keep(self, label: str, text: str) -> None:
        """Adds to the row's `facts`: a fact as JSON, or a note of the rules' own."""
        self.change(facts={**(self.row.facts or {}), label: text})


type React[R: PlanRow] = Callable[[Turn[R], Any], None]


class Member[R: PlanRow]:
    """One service's share of a plan, as a `Rulebook`.

    By default a row keeps facts as JSON. A service with a table of its own shape overrides
    `remember`, `knows` and `recall`, to keep them in columns.
    """

    row_type: ClassVar[type[Any]]
    table = ""  # by default, one that the runtime makes
    # For recovery. These fields go on the topic with its events, so none may be large or secret.
    imaged: ClassVar[tuple[str, ...]]
    kept_in_columns: ClassVar[tuple[type[Fact], ...]] = ()  # the facts that fill the other fields

    _finish: Callable[[Turn[R]], None] | None = None  # runs after each rule

    def __init__(self, plan: Plan, service: str) -> None:
        self.plan = plan
        self.service = service
        self.routes = Routes(plan)
        self.rules = Rulebook[R](service, self.row_type)
        self.rules.image_of = self._image_of

    def remember(self, turn: Turn[R], fact: Fact) -> None:
        kept = turn.row.facts or {}
        if fact.saga_label not in kept:
            turn.change(facts={**kept, fact.saga_label: stored_form(fact)})

    def knows(self, row: R, label: str) -> bool:
        return bool(row.facts and label in row.facts)

    def recall[F: Fact](self, row: R, kind: type[F], label: str | None = None) -> F | None:
        stored = row.facts and row.facts.get(label or kind.__name__)
        return kind.model_validate_json(stored) if stored else None

    def published(self, row: R) -> list[str]:
        """The labels of the facts that this row proves were written to the outbox."""
        raise NotImplementedError

    def counted(self, row: R) -> Mapping[str, tuple[int, int]]:
        """All that this saga has changed in shared counters so far, as (held, total)."""
        return {}

    def resume_timer(self, turn: Turn[R], age_s: float) -> None:
        """Sets the deadline of an open row that was rebuilt. The message is its opening fact."""
        raise NotImplementedError

    def _image_of(self, row: R) -> dict[str, object]:
        """Facts are only named, as they are on the topic already. Notes are given whole."""
        fields = row.__dict__
        image = {name: value for name in self.imaged if (value := fields[name]) or value == ""}
        if facts := row.facts:
            image["kept"] = {k: None if text[:1] == "{" else text for k, text in facts.items()}
        return image

    def _new[F: Fact](self, turn: Turn[R], kind: type[F], **fields: Any) -> F:
        """A fact of this saga. It is given those of `fields` that it has."""
        key_field, is_signed = _traits(kind)
        fields[key_field] = turn.row.order_id
        if turn.row.terms:
            fields["saga_terms"] = turn.row.terms
        if is_signed:
            fields["participant"] = self.service
        return kind(**fields)

    def _stamped[F: Fact](self, turn: Turn[R], fact: F, **fields: Any) -> F:
        """A handler's or a remembered fact, with what the runtime fills in."""
        row = turn.row
        if fields and not isinstance(fact, Setback):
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
        routes, service, finish = self.routes, self.service, self._finish
        version = self.plan.version_for(None)
        takes_part = version and service in (version.owner, *routes.default.legs_of)
        implied = routes.default if takes_part else None

        def decide(message: object, row: R, available: Available) -> AnyDecision[R]:
            terms = row.terms or (message.saga_terms if isinstance(message, Fact) else None)
            if terms or not implied:
                is_running = row.terms and row.is_open  # a blank row may count as open
                if not is_running and routes.is_retired(terms) and not _undoes(message, row):
                    return Decision(row)
                route = routes.of(terms) if terms or isinstance(message, Fact) else routes.default
                if service not in route.legs_of and service != route.plan.owner:
                    return Decision(row)
                turn = Turn(
                    row if row.terms else replace(row, terms=terms), route, message, available
                )
            else:
                turn = Turn(row, implied, message, available)
            react(turn, message)
            if row.escalation and is_unredone(row.escalation) and type(message) is not MarkDone:
                turn.change(escalation=row.escalation)  # no progress of the saga mends that
            if finish:
                finish(turn)
            decision: AnyDecision[R] = Decision(turn.row, *turn.effects)
            if turn.deadline_s and turn.row.is_open:
                decision.deadline_s = turn.deadline_s
            if adjustments := turn.adjustments:
                decision.adjust = adjustments if adjustments[1:] else adjustments[0]
            return decision

        decide.__name__ = react.__name__.lstrip("_")
        rule = Rule(decide, tuple(dict.fromkeys(effects)), reads, takes_counters=True)
        self.rules.add(
            rule, [kind for kind in dict.fromkeys(kinds) if kind not in self.rules.rules]
        )

    def _on_by_driver(
        self,
        kinds_under: Callable[[Driver], Iterable[type]],
        react: React[R],
        effects: Iterable[type],
        reads: Reads | None = None,
    ) -> None:
        """A service does not even decode what a saga's driver does not need it to hear."""
        found = {driver: list(kinds_under(driver)) for driver in DRIVERS}
        new = [kind for kinds in found.values() for kind in kinds if kind not in self.rules.rules]
        self._on(new, react, effects, reads)
        for kind in new:
            [driver, *others] = (driver for driver in DRIVERS if kind in found[driver])
            if not others:
                self.rules.only_under[kind] = driver


@cache
def _traits(kind: Any) -> tuple[str, bool]:
    return kind.model_fields["saga_id"].alias or "saga_id", issubclass(kind, Signed)


def stored_form(fact: Fact) -> str:
    return (
        fact.model_copy(update={"saga_terms": None}).to_json()
        if fact.saga_terms
        else fact.to_json()
    )


def _undoes(message: object, row: PlanRow) -> bool:
    """A late undo of a step that stands must wait for its version, even one that was dropped."""
    return isinstance(message, Setback) and row.terms is not None and row.unwinding is None
