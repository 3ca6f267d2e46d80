"""A participant whose table has a column for each thing that it knows, in place of JSON facts."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from saga_runtime.decision import Adjustment
from saga_runtime.facts import RUNTIME_FIELDS, Fact, Setback
from saga_runtime.protocol.base import Turn
from saga_runtime.protocol.part import Part
from saga_runtime.protocol.rows import PartRow


class ColumnPart[R: PartRow](Part[R]):
    """Its own facts are not stored: each is built from the columns of the same names.

    A subclass overrides `remember` and `knows` for the others' facts that it has columns for. Any
    other, such as that of a step inserted into the plan, is kept as JSON.
    """

    def remember(self, turn: Turn[R], fact: Fact) -> None:
        if type(fact) not in self._own_kinds:
            super().remember(turn, fact)

    def count(self, turn: Turn[R], adjustments: Iterable[Adjustment]) -> None:
        """A subclass that has counters overrides `counted`, which its columns tell."""

    def own_fact[F: Fact](self, turn: Turn[R], kind: type[F], **fields: Any) -> F:
        if fields and not issubclass(kind, Setback):
            fields.pop("unwinding", None)
        for name in _own_fields(kind):
            fields[name] = getattr(turn.row, name)
        return self._new(turn, kind, **fields)

    def by_hand[F: Fact](self, turn: Turn[R], kind: type[F], fields: dict[str, Any]) -> F:
        self._refuse_unknown(kind, fields)
        turn.change(**fields)
        return self.own_fact(turn, kind, unwinding=turn.row.unwinding)


@cache
def _own_fields(kind: Any) -> list[str]:
    return [name for name in kind.model_fields if name not in {*RUNTIME_FIELDS, "participant"}]
