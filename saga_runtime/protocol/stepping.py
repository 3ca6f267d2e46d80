"""How a participant takes its steps and undoes them. Each verb leaves it able to go on."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic_core import from_json, to_json

from saga_runtime.decision import (
    Adjustment,
    Call,
    CallContext,
    Refusal,
    doubling_s,
    overdue_after_s,
)
from saga_runtime.facts import Fact, Refused, Setback
from saga_runtime.protocol.base import Member, Turn
from saga_runtime.protocol.checks import check_handlers
from saga_runtime.protocol.handlers import Counters, Handler, Kind, NotYet
from saga_runtime.protocol.listening import Listening
from saga_runtime.protocol.performing import Answer, as_answer, call_for, check_error
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.position import UNDER_WAY
from saga_runtime.protocol.route import Leg, Route
from saga_runtime.protocol.rows import PartRow, Performed, Phase
from saga_runtime.protocol.steps import snake_case
from saga_runtime.values import Unwinding, printable

_COUNTED = "counted"
_FIRST_RETRY_S = 60
_STEP_RETRY_CAP_S = 60 * 60
_UNDO_RETRY_CAP_S = 6 * 60 * 60


class Stepping[R: PartRow](Listening[R]):
    def __init__(self, plan: Plan, service: str) -> None:
        super().__init__(plan, service)
        check_handlers(plan, service, built_in=self.own_calls)
        self._calls = dict(self.own_calls)
        for step in self._own_steps:
            for kind in filter(None, (step.fact, step.undone)):
                handler = plan.handler_for(kind)
                if handler and handler.kind is not Kind.PLAIN and kind not in self._calls:
                    ends = self._calls.get(step.fact) if kind is step.undone else None
                    self._calls[kind] = call_for(plan, step, handler, ends)

    # What a service with a table of its own shape may override.

    def may_start(self, turn: Turn[R], leg: Leg) -> bool | Refusal:
        """Asked once a step has all the facts that it needs."""
        return True

    def call(self, row: R, kind: type[Fact]) -> Call:
        """The call that leads to this fact."""
        return self._calls[kind](getattr(row, self.refusals_field))

    def name_of(self, kind: type[Fact]) -> str:
        """What an escalation calls the step or the undo with this fact."""
        return kind.__name__

    def count(self, turn: Turn[R], adjustments: Iterable[Adjustment]) -> None:
        """Notes a handler's changes to counters, which a recovery cannot work out again."""
        counted = dict(self.counted(turn.row))
        for adjustment in adjustments:
            adjustment.add_to(counted)
        note = to_json([[name, *change] for name, change in counted.items() if any(change)])
        turn.keep(_COUNTED, note.decode())

    def counted(self, row: R) -> Mapping[str, tuple[int, int]]:
        note = from_json((row.facts or {}).get(_COUNTED, "[]"))
        return {name: (held, total) for name, held, total in note}

    def resume_timer(self, turn: Turn[R], age_s: float) -> None:
        """Each wait starts anew, as one that ended too soon could refuse a step."""
        leg, phase = self.position(turn.row, turn.route)
        if phase in (Phase.FAILED, Phase.UNDO_FAILED):
            turn.deadline_s = _FIRST_RETRY_S
        elif phase is Phase.DOING and leg.step.timeout_s:
            turn.deadline_s = leg.step.timeout_s
        else:
            self._watch_hold(turn)

    # The verbs.

    def advance(self, turn: Turn[R]) -> None:
        """Does whatever it now can: the next step, or the next undo."""
        row = turn.row
        leg, phase = self.position(row, turn.route)
        if not (row.unwinding or row.facts or turn.has_setback):  # nothing can call for an undo
            if ahead := leg if phase is Phase.NEW else phase is Phase.DONE and leg.following:
                self._start_if_ready(turn, ahead)
        elif phase is Phase.DOING and leg.step.signal:
            if why := self._reason_to_undo(turn, leg):
                self._skip(turn, leg, why)
        elif phase in UNDER_WAY:
            self._reason_to_undo(turn, leg)  # which notes it, for when the call has settled
        elif phase is Phase.NEW or phase is Phase.FAILED:
            self._reason_to_undo(turn, leg)
            if turn.row.unwinding and leg.previous:
                self.undo(turn, leg.previous, turn.row.unwinding)
            elif turn.row.unwinding:
                self._skip(turn, leg, turn.row.unwinding)
            elif phase is Phase.NEW:
                self._start_if_ready(turn, leg)
        elif standing := self._standing(leg, phase):
            if why := self._reason_to_undo(turn, standing):
                self.undo(turn, standing, why)
            elif phase is Phase.DONE and leg.following:
                if why := self._calling_off(turn, leg.following):
                    self._skip(turn, leg.following, why)
                else:
                    self._start_if_ready(turn, leg.following)

    def start(self, turn: Turn[R], leg: Leg) -> None:
        if not leg.step.signal:
            self._attempt(turn, leg, leg.step.fact, Phase.DOING)
            return
        self.move(turn, leg, Phase.DOING)
        turn.deadline_s = leg.step.timeout_s or turn.deadline_s
        if leg.is_after_pivot:  # an operator's retry waits anew
            turn.change(escalation=None)
        if early := self.posted(turn.row, leg):
            self.settle(turn, leg, Performed(early))

    def posted(self, row: R, leg: Leg) -> Fact | None:
        """The signal that was accepted for this step, as it was posted."""
        kinds = leg.step.fact, leg.step.refused
        found = (Member.recall(self, row, kind, f"posted {kind.__name__}") for kind in kinds)
        return next(filter(None, found), None)

    def undo(self, turn: Turn[R], leg: Leg, why: Unwinding) -> None:
        if leg.step.undone and not self._is_replaced(turn.row, leg):
            self._attempt(turn, leg, leg.step.undone, Phase.UNDOING, why)
        elif not self._stays(leg):
            self._skip(turn, leg, why)
        elif not self.knows(turn.row, "final"):  # it stays as it is, and so has nothing more to say
            turn.keep("final", "true")
            self._say(turn, self._last_word(turn), why)

    def settle(self, turn: Turn[R], leg: Leg, answer: Performed | Refusal) -> None:
        """The step that is under way has its final answer."""
        if isinstance(answer, Refusal):
            self.refused(turn, leg, answer.reason)
        elif isinstance(fact := answer.fact, Setback):
            reason = fact.reason if isinstance(fact, Refused) else fact.unwinding.reason
            self.refused(turn, leg, reason, fact)
        else:
            self.done(turn, leg, fact)

    def done(self, turn: Turn[R], leg: Leg, fact: Fact | None = None) -> None:
        self.move(turn, leg, Phase.DONE)
        fact = self._stamped(turn, fact) if fact else self.own_fact(turn, leg.step.fact)
        self.remember(turn, fact)
        is_called_off = turn.row.unwinding is not None
        # An implied plan's services say nothing of a hold that they are about to undo.
        if not is_called_off or turn.row.terms or leg.is_pivot or leg.is_after_pivot:
            turn.effects.append(fact)
        if not is_called_off:
            if turn.row.escalation:
                turn.change(escalation=None)
            if not leg.is_after_pivot:
                self._watch_hold(turn)
        self.advance(turn)

    def refused(self, turn: Turn[R], leg: Leg, reason: str, fact: Setback | None = None) -> None:
        if leg.is_after_pivot:  # the saga is confirmed, so the only way is forward
            self._escalate(turn, leg, leg.step.fact, reason, Phase.FAILED)
            if leg.step.signal:  # it may be posted again, and until then there is nothing to try
                kept, used = turn.row.facts or {}, f"posted {leg.step.refused.__name__}"
                turn.change(facts={label: kept[label] for label in kept if label != used})
                turn.deadline_s = None
        elif turn.row.unwinding and leg.previous:
            self.move(turn, leg, Phase.REFUSED)
        else:
            why = Unwinding(failed_step=self.service, reason=printable(reason))
            if fact:
                fact = self._stamped(turn, fact, unwinding=why)
            else:
                reasons = {"reason": why.reason} if issubclass(leg.step.refused, Refused) else {}
                fact = self.own_fact(turn, leg.step.refused, unwinding=why, **reasons)
            self._close_step(turn, leg, Phase.REFUSED, why, fact)
        self.advance(turn)

    def undone(self, turn: Turn[R], leg: Leg, fact: Fact | None = None) -> None:
        kind, before = leg.step.undone, self._reason_to_undo(turn, leg)
        assert kind
        assert before
        why = self._with_own_undos(turn, before).then(snake_case(kind.__name__))
        fact = (
            self._stamped(turn, fact, unwinding=why)
            if fact
            else self.own_fact(turn, kind, unwinding=why)
        )
        self._close_step(turn, leg, Phase.UNDONE, why, fact)
        self.advance(turn)

    def undo_refused(self, turn: Turn[R], leg: Leg, reason: str) -> None:
        assert leg.step.undone
        self._escalate(turn, leg, leg.step.undone, reason, Phase.UNDO_FAILED)

    async def perform(self, call: Call, row: R, context: Any) -> Answer:
        """Runs the handler of an open call, with a `CallContext` or a connection as `context`."""
        route = self.routes.of(row.terms)
        leg, phase = self.position(row, route)
        kind = leg.step.undone if phase is Phase.UNDOING else leg.step.fact
        handler = self._handler(route, kind)
        if isinstance(context, CallContext):  # deployments may share an account at the provider
            context = context._replace(key=f"{context.deployment}/{context.key}")
        turn = Turn(row, route, None, {})
        why = self._reason_to_undo(turn, leg) if phase is Phase.UNDOING else None
        given = self._given(turn, handler, context, why)
        try:
            return as_answer(handler, await handler.function(**given), given)
        except Exception as error:
            check_error(error, given)
            raise

    def sql_since(self, before: R, row: R) -> Iterator[tuple[Call, R]]:
        """Each `Transaction` handler that succeeded in between, with a row to `perform` it on."""
        route = self.routes.of(row.terms)
        legs = route.legs_of[self.service]
        steps = {leg.step.fact: (leg, Phase.DOING) for leg in legs}
        undos = {leg.step.undone: (leg, Phase.UNDOING) for leg in reversed(legs)}
        new = [
            (kind, position)
            for kind, position in (*steps.items(), *undos.items())
            if kind and self.knows(row, kind.__name__) and not self.knows(before, kind.__name__)
        ]
        was_by_hand, is_by_hand = (vars(each)["is_done_by_hand"] for each in (before, row))
        for kind, position in new[is_by_hand and not was_by_hand :]:
            if kind in self._calls and self._calls[kind].in_transaction:
                self.move(turn := Turn(row, route, None, {}), *position)
                yield self.call(row, kind), turn.row

    def _unwind_in_turn(self, turn: Turn[R], closing: Fact) -> None:
        if not (turn.row.unwinding or self.is_closed(turn) or self._is_confirmed(turn)):
            turn.has_setback = True
            self.advance(turn)
            if not (turn.row.unwinding or self.is_closed(turn)):
                Member.remember(self, turn, closing)

    def _start_if_ready(self, turn: Turn[R], leg: Leg) -> None:
        just_heard, row = turn.message.__class__.__name__, turn.row
        for label in self._needs.get(leg) or self._find_needs(turn.route, leg):
            if label != just_heard and not self.knows(row, label):
                return
        if leg.is_pivot and row.facts and self.knows(row, leg.step.label_of(leg.step.skipped)):
            return
        if (permission := self.may_start(turn, leg)) is True:
            self.start(turn, leg)
        elif permission:
            self.refused(turn, leg, permission.reason)

    def _attempt(
        self, turn: Turn[R], leg: Leg, kind: type[Fact], phase: Phase, why: Unwinding | None = None
    ) -> None:
        if kind in self._calls:
            self.move(turn, leg, phase)
            turn.effects.append(self.call(turn.row, kind))
            return
        handler, made = self._handler(turn.route, kind), len(turn.adjustments)
        given = self._given(turn, handler, Counters(turn.available, turn.adjustments), why)
        try:
            answer = as_answer(handler, handler.function(**given), given)
        except Exception as error:
            check_error(error, given)
            raise
        assert not isinstance(answer, NotYet)
        if isinstance(answer, Refusal) or type(answer.fact) is not kind:
            del turn.adjustments[made:]
        elif turn.adjustments[made:]:
            self.count(turn, turn.adjustments[made:])
        if phase is Phase.DOING:
            self.settle(turn, leg, answer)
        elif isinstance(answer, Refusal):
            self.undo_refused(turn, leg, answer.reason)
        else:
            self.undone(turn, leg, answer.fact)

    def _handler(self, route: Route, kind: type[Fact] | None) -> Handler:
        handler = self.plan.handler_for(kind, route.plan) if kind else None
        assert handler  # `check_handlers` has seen to that
        return handler

    def _given(
        self, turn: Turn[R], handler: Handler, context: object, why: Unwinding | None
    ) -> dict[str, object]:
        given: dict[str, object] = {}
        for name, kind, _ in handler.parameters:
            if kind is self.row_type:
                given[name] = turn.row
            elif issubclass(kind, Fact):
                given[name] = self.recall(turn.row, kind)
            else:
                given[name] = why if kind is Unwinding else context
        return given

    def _skip(self, turn: Turn[R], leg: Leg, why: Unwinding) -> None:
        why = self._with_own_undos(turn, why)
        self._close_step(
            turn, leg, Phase.SKIPPED, why, self.own_fact(turn, leg.step.skipped, unwinding=why)
        )
        self.advance(turn)

    def _close_step(
        self, turn: Turn[R], leg: Leg, phase: Phase, why: Unwinding, fact: Fact
    ) -> None:
        """The step leaves nothing behind. With its first step, the service has closed."""
        standing, turn.has_setback = self._standing(leg, phase), True
        if turn.row.unwinding or not standing:
            turn.change(unwinding=why)
        if turn.row.escalation and (phase is Phase.UNDONE or not standing):
            turn.change(escalation=None)
        is_abandoning = self.is_abandoning(turn.row)
        self.move(turn, leg, phase)
        self.remember(turn, fact)
        if not is_abandoning:  # or others would take the saga for lost, ahead of its verdict
            turn.effects.append(fact)
            if turn.route.is_orchestrated:  # whole, as the reply to a repeated command
                Member.remember(self, turn, fact)
        elif not standing:
            self._say(turn, self.plan.facts.abandon_requested, why)
        if standing and (phase is Phase.UNDONE or leg.step.signal):  # its deadline was used up
            self._watch_hold(turn)

    def _say(
        self, turn: Turn[R], kind: type[Fact] | None, why: Unwinding | None, attempt: int = 0
    ) -> None:
        if kind:
            turn.effects.append(self.own_fact(turn, kind, unwinding=why, attempt=attempt))

    def _escalate(
        self, turn: Turn[R], leg: Leg, kind: type[Fact], reason: str, phase: Phase
    ) -> None:
        refusals = getattr(turn.row, self.refusals_field)
        self.move(turn, leg, phase)
        escalation = f"{self.name_of(kind)} was refused: {reason}"
        turn.change(escalation=escalation, **{self.refusals_field: refusals + 1})
        cap_s = _STEP_RETRY_CAP_S if phase is Phase.FAILED else _UNDO_RETRY_CAP_S
        turn.deadline_s = doubling_s(_FIRST_RETRY_S, refusals, cap_s)

    def _watch_hold(self, turn: Turn[R]) -> None:
        row = turn.row
        source = row.terms or (row if hasattr(row, "timeout_s") else turn.message)
        turn.deadline_s = overdue_after_s(source.timeout_s)  # type: ignore[attr-defined]
