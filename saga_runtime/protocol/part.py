"""A participant's rules: what it does about each fact, answer, deadline and operator's action."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar, get_type_hints

from pydantic_core import to_json

from saga_runtime.decision import DeadlinePassed, Refusal
from saga_runtime.errors import RefusedError
from saga_runtime.facts import RUNTIME_FIELDS, Fact, Refused, Setback, Signed, Verdict
from saga_runtime.protocol.base import F, Member, Turn
from saga_runtime.protocol.handlers import NotYet
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.position import UNDER_WAY, R
from saga_runtime.protocol.route import Leg
from saga_runtime.protocol.rows import Performed, Phase, Progress, Signal
from saga_runtime.protocol.stepping import Stepping
from saga_runtime.resolutions import Abandon, MarkDone, Retry
from saga_runtime.rulebook import members
from saga_runtime.values import Unwinding

Method = TypeVar("Method", bound=Callable[..., None])


def rule(method: Method) -> Method:
    """In a subclass of `Part`, it marks a method `(self, turn, message)` as that message's rule."""
    method.is_rule = True  # type: ignore[attr-defined]
    return method


def _is_rule(owner: type, name: str) -> bool:
    return hasattr(getattr(owner, name, None), "is_rule")


class Part(Stepping[R]):
    holds: ClassVar[str] = "a step"  # what it holds, for an escalation to name
    noun: ClassVar[str] = "saga"

    def __init__(self, plan: Plan, service: str) -> None:
        super().__init__(plan, service)
        if self.row_type is Progress:  # a table of its own tells that from its status
            self._finish = self._note_if_running
        facts, steps = plan.facts, self._own_steps
        routes = [route for route in self.routes.every() if service in route.legs_of]
        legs = [(route, leg) for route in routes for leg in route.legs_of[service]]
        used = {kind for version in plan.versions for kind in version.fact_types()}
        own = (k for s in steps for k in (s.fact, s.refused, s.undone, s.skipped) if k in used)
        effects = [*filter(None, own), *self._calls.values(), facts.verdict_requested]
        effects += [facts.abandon_requested] * (facts.abandon_requested in used)

        def on(kinds: Iterable[Any], react: Callable[[Turn[R], Any], None]) -> None:
            self._on(kinds, react, effects)

        for method in (
            getattr(self, name) for name in dir(type(self)) if _is_rule(type(self), name)
        ):
            on(members([*get_type_hints(method).values()][1]), method)
        needed = {name for route, leg in legs for name in self._find_needs(route, leg)}
        needs = [kind for version in plan.versions for kind in version.fact_types()]
        needs = [kind for kind in needs if kind.__name__ in needed - {facts.confirmed.__name__}]
        self._on(needs, self._go_on, effects, self.counters_for if self.reads_counters else None)
        # An implied plan's pivot closes when it is done, which saves its service a commit.
        if any(not (r.plan.is_implied and r.legs_of[service][-1].is_pivot) for r in routes):
            on([facts.confirmed], self._finish_steps)
        closings = [
            route.closing_kinds[label]
            for route, leg in legs
            for labels in (leg.sibling_refusals, *leg.next_closings)
            for label in labels
        ]
        on(
            (kind for kind in closings if kind not in effects or issubclass(kind, Signed)),
            self._unwind_in_turn,
        )
        on([facts.cancelled, *[facts.abandoned] * (facts.abandoned in used)], self._undo_all)
        if facts.cancel_requested and any(leg.is_pivot and leg.is_final for _, leg in legs):
            on([facts.cancel_requested], self._skip_pivot)
        if self.own_calls:
            on(
                (type(o) for call in self.own_calls.values() for o in call.outcomes),
                self.take_answer,
            )
        if len(self._calls) > len(self.own_calls):
            on([Performed, Refusal, NotYet], self.take_answer)
            self.rules.perform = self.perform
        on([Signal] * any(step.signal for step in steps), self._take_signal)
        on([DeadlinePassed], self._retry_or_escalate)
        on([Retry], self.retry)
        on([MarkDone], self._mark_done)
        on([Abandon], self._abandon)

    reads_counters: ClassVar[bool] = False

    def counters_for(self, fact: Any) -> Iterable[str]:
        """With `reads_counters`, those to read along with the row, which saves a round trip."""
        return ()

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

    def by_hand(self, turn: Turn[R], kind: type[F], fields: dict[str, Any]) -> F:
        """The fact of a step that an operator did, with the fields that they gave."""
        self._refuse_unknown(kind, fields)
        return kind.model_validate_json(to_json(fields))

    def _refuse_unknown(self, kind: type[Fact], fields: dict[str, Any]) -> None:
        if unknown := fields.keys() - (kind.model_fields.keys() - RUNTIME_FIELDS):
            raise RefusedError(f"{min(unknown)}: {kind.__name__} has no such field")

    def _go_on(self, turn: Turn[R], fact: Fact) -> None:
        if not turn.row.unwinding or turn.row.is_open:
            self.remember(turn, fact)
            self.advance(turn)

    def _finish_steps(self, turn: Turn[R], verdict: Verdict) -> None:
        row, (leg, phase) = turn.row, self.position(turn.row, turn.route)
        if self.is_abandoning(row):
            self._answer(turn, verdict)
        elif self.knows(row, self.plan.facts.abandoned.__name__):
            return
        elif not self._has_done_its_part(turn):
            turn.change(escalation=f"the {self.noun} is confirmed, but {self.holds} is not held")
        elif not (leg.is_after_pivot and phase is not Phase.NEW):
            if row.escalation:
                turn.change(escalation=None)
            self.advance(turn)
            if not self._is_confirmed(turn):
                Member.remember(self, turn, verdict)
        if verdict.wants_answer and not turn.row.unwinding and self._has_done_its_part(turn):
            self._repeat_steps(turn, leg, phase, verdict.attempt)

    def _repeat_steps(self, turn: Turn[R], leg: Leg, phase: Phase, attempt: int) -> None:
        """Those done before this turn. A later step may be waiting for any of them."""
        latest = self._standing(leg, phase) if phase is not Phase.NEW else None
        legs = turn.route.legs_of[self.service]
        done = legs[: legs.index(latest) + 1] if latest else []
        if not turn.row.terms:  # an implied plan waits only for each service's last step
            done = [each for each in done if each.is_after_pivot and not each.following]
        turn.effects[:0] = [self.own_fact(turn, each.step.fact, attempt=attempt) for each in done]

    def _unwind_in_turn(self, turn: Turn[R], closing: Fact) -> None:
        if not (turn.row.unwinding or self.is_closed(turn) or self._is_confirmed(turn)):
            turn.has_setback = True
            self.advance(turn)
            if not (turn.row.unwinding or self.is_closed(turn)):
                Member.remember(self, turn, closing)

    def _undo_all(self, turn: Turn[R], verdict: Any) -> None:
        row, is_abandoned = turn.row, isinstance(verdict, self.plan.facts.abandoned)
        if is_abandoned and verdict.unwinding.failed_step == self.service:
            return  # it gave up first, and has undone its own steps
        if is_abandoned:
            Member.remember(self, turn, verdict)
        elif self._is_confirmed(turn) or self.is_abandoning(row):
            turn.change(escalation=f"the {self.noun} is undone, but it was confirmed here")
            return
        if self.is_closed(turn):
            if is_abandoned and row.escalation:
                turn.change(escalation=None)
            self._answer(turn, verdict)
        elif not row.unwinding:
            turn.change(unwinding=verdict.unwinding)
            self.advance(turn)

    def _answer(self, turn: Turn[R], verdict: Verdict) -> None:
        if verdict.wants_answer:
            self._say(turn, self._last_word(turn), turn.row.unwinding, verdict.attempt)

    def _skip_pivot(self, turn: Turn[R], request: Any) -> None:
        """Unless it has begun, and then its own outcome is the answer."""
        pivot, (leg, phase) = turn.route.pivot, self.position(turn.row, turn.route)
        if not pivot or pivot.step.service != self.service:
            return
        if self.knows(turn.row, pivot.name):
            self._say(turn, pivot.step.fact if request.attempt else None, None, request.attempt)
        elif leg is pivot and phase is Phase.DOING and not pivot.step.signal:
            return
        elif self.is_closed(turn) or (leg is not pivot or phase not in (Phase.NEW, Phase.DOING)):
            Member.remember(self, turn, request)
            if not self.knows(turn.row, pivot.step.skipped.__name__) or request.attempt:
                skip = self._new(
                    turn, pivot.step.skipped, attempt=request.attempt, unwinding=request.unwinding
                )
                Member.remember(self, turn, skip)
                turn.effects.append(skip)
        else:
            Member.remember(self, turn, request)
            self._skip(turn, pivot, request.unwinding)

    def take_answer(self, turn: Turn[R], answer: object) -> None:
        leg, phase = self.position(turn.row, turn.route)
        fact = answer.fact if isinstance(answer, Performed) else None
        if isinstance(answer, NotYet):
            kind = leg.step.undone if phase is Phase.UNDOING else leg.step.fact
            assert kind
            call = self.call(turn.row, kind)
            turn.effects.append(type(call)(call.attempt, answer.wait_s))
        elif phase is Phase.DOING:
            if isinstance(answer, (Performed, Refusal)):
                self.settle(turn, leg, answer)
            else:
                self.done(turn, leg)
        elif isinstance(answer, Refusal):
            self.undo_refused(turn, leg, answer.reason)
        else:
            self.undone(turn, leg, fact)

    def _take_signal(self, turn: Turn[R], signal: Signal) -> None:
        """One that comes before its step is kept until then. Only the first counts."""
        leg = next((x for x in turn.route.legs_of[self.service] if x.name == signal.step), None)
        if not leg or not leg.step.signal or not self.knows(turn.row, self.plan.opening.__name__):
            return
        outcome, (now, phase) = signal.outcome, self.position(turn.row, turn.route)
        is_waiting = now is leg and phase in (Phase.DOING, Phase.FAILED)
        is_early = phase is Phase.NEW or (
            now.stage < leg.stage and phase in (Phase.DOING, Phase.DONE, Phase.FAILED)
        )
        if (
            turn.row.unwinding
            or not (is_waiting or is_early)
            or (is_early and self.posted(turn.row, leg))
        ):
            return
        if isinstance(outcome, Refusal):
            kind = leg.step.refused
            if not issubclass(kind, Refused):
                raise RefusedError(f"post {kind.__name__} to refuse this step")
            outcome = kind(reason=outcome.reason)
        if not (isinstance(outcome, Setback) and leg.is_after_pivot and is_waiting):
            label = f"posted {type(outcome).__name__}"
            turn.change(facts={**(turn.row.facts or {}), label: outcome.to_json()})
        if is_waiting:
            self.settle(turn, leg, Performed(outcome))

    def posted(self, row: R, leg: Leg) -> Fact | None:
        """The signal that was accepted for this step, as it was posted."""
        kinds = leg.step.fact, leg.step.refused
        found = (Member.recall(self, row, kind, f"posted {kind.__name__}") for kind in kinds)
        return next(filter(None, found), None)

    def _retry_or_escalate(self, turn: Turn[R], _: DeadlinePassed) -> None:
        row, (leg, phase) = turn.row, self.position(turn.row, turn.route)
        if phase is Phase.UNDO_FAILED or (phase is Phase.FAILED and not leg.step.signal):
            self.retry(turn, Retry())
        elif phase is Phase.DOING and leg.step.signal and leg.step.timeout_s:
            self.refused(turn, leg, f"no {leg.name} came within {leg.step.timeout_s:g} s")
        elif (
            row.is_open
            and phase is not Phase.NEW
            and not (row.unwinding or self._is_confirmed(turn))
        ):
            # Never an undo: for all that this service knows, the saga is confirmed.
            overdue = f"{self.holds} is held past the {self.noun}'s deadline"
            turn.change(escalation=overdue)
            if row.terms and self.service not in turn.route.finishing:
                self._ask_for_verdict(turn, gives_up=False)  # as no repeat would be meant for it

    def _mark_done(self, turn: Turn[R], request: MarkDone) -> None:
        leg, phase = self.position(turn.row, turn.route)
        fields = dict(request.fields)
        if phase is Phase.FAILED:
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
            self.remember(turn, self._new(turn, request, unwinding=why))
            turn.change(unwinding=why)
            self.advance(turn)
        elif self._is_overdue(turn):
            self._ask_for_verdict(turn, gives_up=True)
        elif self._is_contradicted(turn) and self._has_done_its_part(turn):
            if self._standing(leg, phase) and not leg.is_final:  # the verdict was to undo it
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

    def _note_if_running(self, turn: Turn[R]) -> None:
        leg, phase = self.position(turn.row, turn.route)
        is_finished = phase is Phase.DONE and not leg.following and self._is_confirmed(turn)
        has_begun = phase is not Phase.NEW or bool(turn.row.facts)
        is_running = has_begun and not (is_finished or self.is_closed(turn))
        if is_running != turn.row.is_open:
            turn.change(is_running=is_running)
