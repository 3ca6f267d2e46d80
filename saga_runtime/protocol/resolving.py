"""An operator's verbs: the ways out of a participant's escalations."""

from typing import Any, ClassVar

from pydantic_core import to_json

from saga_runtime.errors import RefusedError
from saga_runtime.facts import RUNTIME_FIELDS, Fact, Setback
from saga_runtime.protocol.base import Member, Turn
from saga_runtime.protocol.position import UNDER_WAY
from saga_runtime.protocol.rows import PartRow, Phase, is_unredone
from saga_runtime.protocol.stepping import Stepping
from saga_runtime.resolutions import Abandon, MarkDone, Retry
from saga_runtime.values import Unwinding


class Resolving[R: PartRow](Stepping[R]):
    holds: ClassVar[str] = "a step"  # what it holds, for an escalation to name
    noun: ClassVar[str] = "saga"

    def retry(self, turn: Turn[R], request: Retry) -> None:
        if request.fields:
            raise RefusedError(
                f"{min(request.fields)}: the {self.service} service does not take it"
            )
        leg, phase = self.position(turn.row, turn.route)
        if phase is Phase.FAILED:
            self.start(turn, leg)
        elif phase is Phase.UNDO_FAILED and (why := self._reason_to_undo(turn, leg)):
            self.undo(turn, leg, why)
        elif self._is_overdue(turn):
            self._ask_for_verdict(turn, gives_up=False)

    def by_hand[F: Fact](self, turn: Turn[R], kind: type[F], fields: dict[str, Any]) -> F:
        """The fact of a step that an operator did, with the fields that they gave."""
        self._refuse_unknown(kind, fields)
        filled = {kind.model_fields["saga_id"].alias or "saga_id": turn.row.order_id}
        why = {"unwinding": Unwinding(reason="")} if issubclass(kind, Setback) else {}
        return kind.model_validate_json(to_json(fields | filled | why))

    def give_up(self, turn: Turn[R], why: Unwinding) -> None:
        """On a confirmed saga. It undoes its own steps, and then asks for the others' to be."""
        turn.keep(self._abandon_label, "")  # that fact is yet to be made
        turn.change(unwinding=why)
        self.advance(turn)

    def _refuse_unknown(self, kind: type[Fact], fields: dict[str, Any]) -> None:
        if unknown := fields.keys() - (kind.model_fields.keys() - RUNTIME_FIELDS):
            raise RefusedError(f"{min(unknown)}: {kind.__name__} has no such field")

    def _mark_done(self, turn: Turn[R], request: MarkDone) -> None:
        leg, phase = self.position(turn.row, turn.route)
        fields = dict(request.fields)
        if is_unredone(turn.row.escalation):
            turn.change(escalation=None)
        elif phase is Phase.FAILED:
            turn.change(is_done_by_hand=True)
            self.done(turn, leg, self.by_hand(turn, leg.step.fact, fields))
        elif phase is Phase.UNDO_FAILED and leg.step.undone:
            turn.change(is_done_by_hand=True)
            self.undone(turn, leg, self.by_hand(turn, leg.step.undone, fields))
        elif self._is_contradicted(turn):  # it tells the saga to go on, and changes nothing here
            last = turn.route.finishing.get(self.service)
            if last and not self._has_done_its_part(turn):
                fact = self.by_hand(turn, last.step.fact, fields)
                turn.effects.append(self._stamped(turn, fact))
            elif self._has_done_its_part(turn):
                first = turn.route.legs_of[self.service][0]
                self._say(turn, first.step.skipped, self._given_up(turn))
            turn.change(escalation=None)

    def _abandon(self, turn: Turn[R], _: Abandon) -> None:
        (leg, phase), pivot = self.position(turn.row, turn.route), turn.route.pivot
        why, can_go_back = self._given_up(turn), bool(pivot and pivot.step.undone)
        request = self.plan.facts.abandon_requested
        if phase is Phase.FAILED and can_go_back:
            self.give_up(turn, why)
        elif self._is_overdue(turn):
            self._ask_for_verdict(turn, gives_up=True)
        elif self._is_contradicted(turn) and self._has_done_its_part(turn):
            legs = turn.route.legs_of[self.service]
            is_final = any(map(self._stays, legs[: legs.index(leg) + 1]))
            if self._standing(leg, phase) and not is_final:  # the verdict was to undo it
                turn.change(unwinding=why)
                self.advance(turn)
        elif self._is_contradicted(turn) and can_go_back and self.service in turn.route.finishing:
            Member.remember(self, turn, fact := self._new(turn, request, unwinding=why))
            turn.change(escalation=None, unwinding=turn.row.unwinding and why)
            turn.effects.append(fact)

    def _given_up(self, turn: Turn[R]) -> Unwinding:
        return Unwinding(failed_step=self.service, reason=f"abandoned: {turn.row.escalation}")

    def _ask_for_verdict(self, turn: Turn[R], gives_up: bool) -> None:
        """Each request has a new attempt, or the step log would drop it."""
        kept = turn.row.facts or {}
        attempt = int(kept.get("verdict requests", 0)) + 1
        turn.change(facts={**kept, "verdict requests": str(attempt)})
        kind = self.plan.facts.verdict_requested
        turn.effects.append(self._new(turn, kind, attempt=attempt, gives_up=gives_up))

    def _has_done_its_part(self, turn: Turn[R]) -> bool:
        """Whether it is where a confirmed saga needs it: with its steps up to the pivot done."""
        leg, phase = self.position(turn.row, turn.route)
        if turn.row.unwinding or phase is Phase.SKIPPED:
            return False
        is_last = not leg.following or leg.following.is_after_pivot
        return leg.is_after_pivot or (phase is Phase.DONE and is_last)

    def _is_overdue(self, turn: Turn[R]) -> bool:
        return (turn.row.escalation or "").startswith(
            f"{self.holds} is held past"
        ) and not turn.row.unwinding

    def _is_contradicted(self, turn: Turn[R]) -> bool:
        """Whether the verdict goes against what it did, as after a database was restored."""
        _, phase = self.position(turn.row, turn.route)
        verdicts = (f"the {self.noun} is confirmed, but", f"the {self.noun} is undone, but")
        return (turn.row.escalation or "").startswith(verdicts) and phase not in UNDER_WAY
