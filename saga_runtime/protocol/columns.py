"""A participant whose table has a column for each thing that it knows, in place of JSON facts."""

from typing import Any

from saga_runtime.facts import RUNTIME_FIELDS, Fact, Setback, Signed
from saga_runtime.protocol.base import F, Turn
from saga_runtime.protocol.part import Part
from saga_runtime.protocol.position import R


class ColumnPart(Part[R]):
    """Its own facts are not stored: each is built from the columns of the same names.

    A subclass overrides `remember` and `knows` for the others' facts that it has columns for. Any
    other, such as that of a step inserted into the plan, is kept as JSON.
    """

    def remember(self, turn: Turn[R], fact: Fact) -> None:
        is_own = type(fact) in self._own_kinds and (
            not isinstance(fact, Signed) or fact.participant == self.service
        )
        if not is_own:
            super().remember(turn, fact)

    def own_fact(self, turn: Turn[R], kind: type[F], **fields: Any) -> F:
        if not issubclass(kind, Setback):
            fields.pop("unwinding", None)
        row = vars(turn.row)
        for name in kind.model_fields:
            if name in row and name not in RUNTIME_FIELDS:
                fields[name] = row[name]
        return self._new(turn, kind, **fields)

    def by_hand(self, turn: Turn[R], kind: type[F], fields: dict[str, Any]) -> F:
        self._refuse_unknown(kind, fields)
        turn.change(**fields)
        return self.own_fact(turn, kind, unwinding=turn.row.unwinding)
