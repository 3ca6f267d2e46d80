"""A participant's rules: what it does about each fact, answer, deadline and operator's action."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, get_type_hints

from saga_runtime.decision import DeadlinePassed, Refusal
from saga_runtime.errors import RefusedError
from saga_runtime.facts import Driver, Fact, Refused, Signed, Verdict
from saga_runtime.protocol.base import Member, Turn, stored_form
from saga_runtime.protocol.commands import Command
from saga_runtime.protocol.handlers import NotYet
from saga_runtime.protocol.obeying import Obeying
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.route import Leg
from saga_runtime.protocol.rows import PartRow, Performed, Phase, Progress, Signal
from saga_runtime.resolutions import Abandon, MarkDone, Retry
from saga_runtime.rulebook import members


def rule[Method: Callable[..., None]](method: Method) -> Method:
    """In a subclass of `Part`, it marks a method `(self, turn, message)` as that message's rule."""
    method.is_rule = True  # type: ignore[attr-defined]
    return method


def _is_rule(owner: type, name: str) -> bool:
    return hasattr(getattr(owner, name, None), "is_rule")


class Part[R: PartRow](Obeying[R]):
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

        def needs(driver: Driver) -> Iterator[type[Fact]]:
            own = ((route, leg) for route, leg in legs if route.driver == driver)
            needed = {kind for route, leg in own for kind in self._needed_facts(route, leg)}
            return (kind for kind in plan.event_types() if kind in needed - {facts.confirmed})

        def closings(driver: Driver) -> Iterator[type[Fact]]:
            for route, leg in ((route, leg) for route, leg in legs if route.driver == driver):
                labels = (x for labels in (leg.called_off_by, *leg.next_closings) for x in labels)
                kinds = map(route.closing_kinds.__getitem__, labels)
                yield from (k for k in kinds if k not in effects or issubclass(k, Signed))

        def commands(driver: Driver) -> Iterator[type[Fact]]:
            return (k for k in (*needs(driver), *closings(driver)) if issubclass(k, Command))

        for method in (
            getattr(self, name) for name in dir(type(self)) if _is_rule(type(self), name)
        ):
            on(members([*get_type_hints(method).values()][1]), method)
        reads = self.counters_for if self.reads_counters else None
        self._on_by_driver(commands, self._obey, effects, reads)
        self._on_by_driver(needs, self._go_on, effects, reads)
        # An implied plan's pivot closes when it is done, which saves its service a commit.
        if any(not (r.plan.is_implied and r.legs_of[service][-1].is_pivot) for r in routes):
            on([facts.confirmed], self._finish_steps)
        self._on_by_driver(closings, self._unwind_in_turn, effects)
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
        is_asked = verdict.wants_answer and not turn.route.is_orchestrated  # where commands ask
        if is_asked and not turn.row.unwinding and self._has_done_its_part(turn):
            self._repeat_steps(turn, leg, phase, verdict.attempt)

    def _repeat_steps(self, turn: Turn[R], leg: Leg, phase: Phase, attempt: int) -> None:
        """Those done before this turn. A later step may be waiting for any of them."""
        latest = self._standing(leg, phase) if phase is not Phase.NEW else None
        legs = turn.route.legs_of[self.service]
        done = legs[: legs.index(latest) + 1] if latest else []
        if not turn.row.terms:  # an implied plan waits only for each service's last step
            done = [each for each in done if each.is_after_pivot and not each.following]
        turn.effects[:0] = [self.own_fact(turn, each.step.fact, attempt=attempt) for each in done]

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
        step = pivot.step
        outcomes = step.fact, step.refused, step.skipped
        if outcome := next((k for k in outcomes if self.knows(turn.row, step.label_of(k))), None):
            if request.attempt:
                turn.effects.append(self.own_fact(turn, outcome, attempt=request.attempt))
        elif leg is not pivot:  # its earlier steps wait for the verdict, like anyone's
            skip = self._new(turn, step.skipped, unwinding=request.unwinding)
            Member.remember(self, turn, skip)
            turn.effects.append(skip)
        elif phase is Phase.NEW or step.signal:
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
        is_waiting = now is leg and phase in (Phase.DOING, Phase.FAILED) and not turn.row.unwinding
        is_early = self._is_yet_to_come(turn, leg) and not self.posted(turn.row, leg)
        if not (is_waiting or is_early):
            return
        if isinstance(outcome, Refusal):
            if leg.step.refusal_needs or not issubclass(leg.step.refused, Refused):
                raise RefusedError(f"post {leg.step.refused.__name__} to refuse this step")
            outcome = self._new(turn, leg.step.refused, reason=outcome.reason)
        label, posted = (
            f"posted {type(outcome).__name__}",
            stored_form(self._stamped(turn, outcome)),
        )
        turn.keep(label, posted)
        if is_waiting:
            self.settle(turn, leg, Performed(outcome))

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

    def _note_if_running(self, turn: Turn[R]) -> None:
        leg, phase = self.position(turn.row, turn.route)
        is_finished = phase is Phase.DONE and not leg.following and self._is_confirmed(turn)
        has_begun = phase is not Phase.NEW or bool(turn.row.facts)
        is_running = has_begun and not (is_finished or self.is_closed(turn))
        if is_running != turn.row.is_open:
            turn.change(is_running=is_running)
