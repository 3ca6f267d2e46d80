"""The plan's own service. Its row judges every race: the verdict that commits first stands."""

from collections.abc import Iterator
from typing import Any, ClassVar

from saga_runtime.decision import DeadlinePassed, doubling_s
from saga_runtime.facts import Driver, Fact, Setback, Signed, Undo, VerdictRequest
from saga_runtime.protocol.base import Member, Turn
from saga_runtime.protocol.coordinating import Coordinating
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.rows import Cancel, Saga, SagaRow, Start, Status
from saga_runtime.protocol.steps import snake_case
from saga_runtime.resolutions import Retry
from saga_runtime.values import Unwinding

_FIRST_REPEAT_S = 10
_REPEAT_CAP_S = 5 * 60
_REPEAT_CAP_FOR_A_SIGNAL_S = 60 * 60
_REPEATS_BEFORE_ESCALATING = 3
_CLOCK_SLACK_S = 0.001


class Owner[R: SagaRow](Coordinating[R]):
    row_type: ClassVar[type[Any]] = SagaRow
    imaged = (
        "status",
        "saga",
        "fingerprint",
        "timeout_s",
        "awaiting",
        "repeats",
        "history",
        "unwinding",
        "escalation",
    )
    start_request: type[Start] = Start
    noun = "saga"
    cancelled_by = "the client"

    def __init__(self, plan: Plan, service: str) -> None:
        super().__init__(plan, service)
        self.table = self.table or f"{plan.name}_sagas"
        self._finish = self._send_next_commands
        facts, routes = plan.facts, self.routes.every()
        used = dict.fromkeys(kind for version in plan.versions for kind in version.fact_types())
        commands = [kind for version in plan.versions for kind in version.command_types()]

        def given(*kinds: type[Fact] | None) -> list[type[Fact]]:
            return [kind for kind in kinds if kind and kind in used]

        cancelling = given(facts.cancelled, facts.cancel_requested)
        repeated = [*given(facts.confirmed, facts.abandoned), *cancelling]
        repeated += [plan.opening] * (not plan.is_implied) + commands
        steps = [leg.step for route in routes for leg in route.legs]

        # An implied plan's services were written to need no more than its closing facts.
        def hears_all(driver: Driver) -> bool:
            return driver == "orchestration" or not plan.is_implied

        def successes(driver: Driver) -> list[type[Fact]]:
            last = (*self.routes.default.deciding, *self.routes.default.finishing.values())
            return [s.fact for s in (steps if hears_all(driver) else (leg.step for leg in last))]

        def setbacks(driver: Driver) -> list[type[Fact]]:
            last = {label.rpartition(".")[2] for label in self.routes.default.closing_service}
            kinds = given(*(kind for s in steps for kind in (s.refused, s.undone, s.skipped)))
            return [kind for kind in kinds if hears_all(driver) or kind.__name__ in last]

        at_once = [facts.confirmed] * any(not route.legs for route in routes)
        self._on([self.start_request], self._start, [plan.opening, *at_once, *commands])
        self._on_by_driver(successes, self._note_success, [facts.confirmed, *commands])
        self._on([Cancel], self._cancel_on_request, cancelling)
        self._on_by_driver(setbacks, self._note_setback, [facts.cancelled, *commands])
        self._on(given(facts.abandon_requested), self._abandon, [facts.abandoned])
        self._on([facts.verdict_requested], self._give_verdict_again, repeated)
        self._on([DeadlinePassed], self._time_out_or_repeat, repeated)
        self._on([Retry], self._repeat, repeated)

    # What a service with a table of its own shape may override.

    def admit(self, turn: Turn[R]) -> None:
        """Given a new saga's row. It may take counters, or raise `RefusedError`."""

    def decided(self, turn: Turn[R]) -> None:
        """Called once, when the saga is confirmed or cancelled."""

    def waits_for_people(self, row: R) -> bool:
        """Whether its last steps may rightly take days, so that their silence is no alarm."""
        return False

    def published(self, row: R) -> list[str]:
        facts = self.plan.facts
        kinds: list[type[Fact] | None] = [self.plan.opening if row.status else None]
        if facts.cancel_requested and self.knows(row, facts.cancel_requested.__name__):
            kinds.append(facts.cancel_requested)
        kinds.append(facts.confirmed if row.status is Status.CONFIRMED else None)
        kinds.append(facts.cancelled if row.status is Status.CANCELLED else None)
        kinds.append(facts.abandoned if row.is_abandoned else None)
        return [kind.__name__ for kind in (*kinds, *self._commands_sent(row)) if kind]

    def known_facts(self, row: R) -> Iterator[Fact]:
        """The opening fact and those of the steps, as far as this service has heard of them."""
        version = self.routes.of(row.terms).plan
        steps = ((step.fact, step.refusal, step.undone) for step in version.steps)
        for kind in dict.fromkeys([version.opening, *(kind for each in steps for kind in each)]):
            if kind and (fact := self.recall(row, kind)):
                yield fact

    def resume_timer(self, turn: Turn[R], age_s: float) -> None:
        is_undecided = turn.row.status is Status.PENDING and not self._cancel_request(turn.row)
        turn.deadline_s = (
            self._patience_s(turn, age_s) if is_undecided else self._next_repeat_s(turn)
        )

    def cancel(self, turn: Turn[R], why: Unwinding) -> None:
        """Decides against the saga, or asks the pivot's service if only that can."""
        row, pivot = turn.row, turn.route.pivot
        if row.status is not Status.PENDING:
            return
        if row.unwinding or not (pivot and pivot.is_final):
            self._decide_against(turn, why)
        elif not self._cancel_request(row):
            assert self.plan.facts.cancel_requested
            request = self._new(turn, self.plan.facts.cancel_requested, unwinding=why)
            Member.remember(self, turn, request)
            turn.change(repeats=0)
            turn.effects.append(request)
            turn.deadline_s = self._next_repeat_s(turn)

    def _start(self, turn: Turn[R], request: Start) -> None:
        if turn.row.status or not request.has_room:
            return
        terms = self.plan.terms_for(request.opening, request.driver)
        turn.route = self.routes.of(terms)
        timeout_s = terms.timeout_s if terms else vars(request.opening)["timeout_s"]
        turn.change(
            terms=terms,
            status=Status.PENDING,
            fingerprint=request.fingerprint,
            timeout_s=timeout_s,
            awaiting=tuple(turn.route.legs_of),
        )
        opening = self._stamped(turn, request.opening)
        self.remember(turn, opening)
        self.admit(turn)
        turn.effects.append(opening)
        turn.deadline_s = self._patience_s(turn, age_s=0)
        if not turn.route.legs:
            self._confirm(turn)

    def _note_success(self, turn: Turn[R], fact: Fact) -> None:
        row, route, name = self._known(turn), turn.route, type(fact).__name__
        if not row.is_open:
            return
        if not route.plan.is_implied:
            self.remember(turn, fact)
        self._log_success(turn, name)
        if row.status is Status.PENDING:
            # With a story, it is too late: the pivot is undone on hearing of the cancellation.
            if not row.unwinding and all(
                leg.name == name or self.knows(row, leg.name) for leg in route.deciding
            ):
                self._confirm(turn)
        elif row.status is Status.CONFIRMED and not row.unwinding:
            for service, leg in route.finishing.items():
                if leg.name == name:
                    self._close(turn, service)

    def _confirm(self, turn: Turn[R]) -> None:
        still_busy = turn.route.finishing
        awaiting = tuple(service for service in turn.row.awaiting if service in still_busy)
        turn.change(status=Status.CONFIRMED, awaiting=awaiting, repeats=0, escalation=None)
        self.decided(turn)
        self._announce(turn)

    def _cancel_on_request(self, turn: Turn[R], _: Cancel) -> None:
        self.cancel(turn, Unwinding(reason=f"cancelled by {self.cancelled_by}"))

    def _note_setback(self, turn: Turn[R], fact: Fact) -> None:
        row, route = self._known(turn), turn.route
        if not row.is_open:
            return
        if isinstance(fact, Setback):
            if row.status is Status.CONFIRMED and not row.is_abandoned:
                raise ValueError(f"a step of a confirmed {self.noun} was undone")  # so it is parked
            # The first cause stands, and every undo is added to its story.
            story = row.unwinding.then(*fact.unwinding.undone) if row.unwinding else fact.unwinding
            turn.change(unwinding=story)
        if not route.plan.is_implied:
            self.remember(turn, fact)
        self._log_setback(turn, fact, service := route.closing_service.get(fact.saga_label))
        if service:
            self._close(turn, service)
        is_unwound = not any(leg.step.service in turn.row.awaiting for leg in route.stages[0])
        why = turn.row.unwinding
        if why and isinstance(fact, Setback) and (is_unwound or self._cancel_request(row)):
            self._decide_against(turn, why)

    def _decide_against(self, turn: Turn[R], why: Unwinding) -> None:
        if turn.row.status is Status.PENDING:
            story, verdict = turn.row.unwinding or why, self.plan.facts.cancelled
            story = story.then(snake_case(verdict.__name__)) if issubclass(verdict, Undo) else story
            turn.change(status=Status.CANCELLED, unwinding=story, repeats=0, escalation=None)
            self.decided(turn)
            self._announce(turn)

    def _abandon(self, turn: Turn[R], request: Setback) -> None:
        row, named = self._known(turn), request.unwinding.failed_step or ""
        asker = request.participant if isinstance(request, Signed) else named
        if row.status is not Status.CONFIRMED or not row.is_open:
            return
        self._log_setback(turn, request, asker)
        if row.is_abandoned:
            turn.change(unwinding=row.unwinding and row.unwinding.then(*request.unwinding.undone))
            self._close(turn, asker)
            return
        others = tuple(service for service in turn.route.legs_of if service != asker)
        turn.change(unwinding=request.unwinding, awaiting=others, repeats=0, escalation=None)
        self._announce(turn)

    def _give_verdict_again(self, turn: Turn[R], request: VerdictRequest) -> None:
        why = Unwinding(failed_step=request.participant, reason="given up by an operator")
        if turn.row.status is Status.PENDING:
            if request.gives_up:
                self.cancel(turn, why)
        elif turn.row.status:
            turn.change(repeats=turn.row.repeats + 1)
            turn.effects += self._verdict(turn)
        elif request.gives_up:  # no saga here can ever be confirmed, so none is stored either
            cancelled = self.plan.facts.cancelled
            turn.effects.append(self._new(turn, cancelled, attempt=request.attempt, unwinding=why))

    def _time_out_or_repeat(self, turn: Turn[R], deadline: DeadlinePassed) -> None:
        row = turn.row
        if row.status is not Status.PENDING or self._cancel_request(row):
            self._repeat(turn, Retry())
        elif turn.route.is_orchestrated and deadline.age_s < row.timeout_s - _CLOCK_SLACK_S:
            turn.change(repeats=row.repeats + 1)
            self._repeat_commands(turn)
            turn.deadline_s = self._patience_s(turn, deadline.age_s)
        else:
            self.cancel(turn, Unwinding(reason=f"timed out after {row.timeout_s:g} s"))

    def _patience_s(self, turn: Turn[R], age_s: float) -> float:
        """Until the saga times out, or commands are repeated. No reply moves this timer."""
        timeout_s, route = turn.row.timeout_s, turn.route
        if not route.is_orchestrated:
            return timeout_s - age_s
        is_slow = any(leg.step.signal and not leg.is_after_pivot for leg in route.legs)
        cap_s = _REPEAT_CAP_FOR_A_SIGNAL_S if is_slow else _REPEAT_CAP_S
        first_s = max(1, min(timeout_s / 4, _FIRST_REPEAT_S))
        return min(max(first_s, age_s), cap_s, timeout_s - age_s)

    def _repeat(self, turn: Turn[R], _: Retry) -> None:
        """Participants answer a repeat with their closing fact, which heals a lost event."""
        row, pivot = turn.row, turn.route.pivot
        request = row.status is Status.PENDING and self._cancel_request(row)
        if not (request or (row.is_open and row.status not in (None, Status.PENDING))):
            return
        turn.change(repeats=row.repeats + 1)
        if request and pivot:
            turn.effects.append(self._stamped(turn, request, attempt=turn.row.repeats))
            silence = f"{pivot.step.service} has not said whether {pivot.name} can be called off"
        else:
            turn.effects += self._verdict(turn)
            self._repeat_commands(turn)
            silence = f"not closed by {' or '.join(row.awaiting)}"
        if turn.row.repeats > _REPEATS_BEFORE_ESCALATING and not self._may_await_a_signal(turn):
            turn.change(escalation=silence)
        elif row.escalation and self.waits_for_people(row):  # whoever else was late has closed
            turn.change(escalation=None)
        turn.deadline_s = self._next_repeat_s(turn)

    def _announce(self, turn: Turn[R]) -> None:
        self._end_if_all_closed(turn)
        turn.effects += self._verdict(turn)
        turn.deadline_s = self._next_repeat_s(turn) if turn.row.is_open else None

    def _verdict(self, turn: Turn[R]) -> list[Fact]:
        row, facts = turn.row, self.plan.facts
        if row.unwinding:
            kind = facts.abandoned if row.is_abandoned else facts.cancelled
            return [self._new(turn, kind, attempt=row.repeats, unwinding=row.unwinding)]
        verdict: list[Fact] = [self._new(turn, facts.confirmed, attempt=row.repeats)]
        # A service whose first step follows the pivot may have missed the opening fact.
        if row.repeats and row.terms and row.is_open and not turn.route.is_orchestrated:
            firsts = (legs[0] for legs in turn.route.legs_of.values())
            opening = self.recall(row, self.plan.opening)
            if opening and any(leg.is_after_pivot for leg in firsts):
                verdict.insert(0, self._stamped(turn, opening, attempt=row.repeats))
        return verdict

    def _close(self, turn: Turn[R], service: str) -> None:
        turn.change(awaiting=tuple(name for name in turn.row.awaiting if name != service))
        self._end_if_all_closed(turn)

    def _end_if_all_closed(self, turn: Turn[R]) -> None:
        row = turn.row
        if not row.awaiting and row.status is not Status.PENDING:
            ending = Saga.COMPLETED if row.status is Status.CONFIRMED else Saga.FAILED
            turn.change(saga=Saga.ABANDONED if row.is_abandoned else ending, escalation=None)

    def _awaited_signals_s(self, turn: Turn[R]) -> list[float | None]:
        """The time-outs of the signals that a confirmed saga has not had yet."""
        if turn.row.status is not Status.CONFIRMED or turn.row.unwinding:
            return []
        if self.waits_for_people(turn.row):
            return [None]
        if not turn.row.terms:
            return []
        signals = (leg for leg in turn.route.legs if leg.step.signal and leg.is_after_pivot)
        return [leg.step.timeout_s for leg in signals if not self.knows(turn.row, leg.name)]

    def _may_await_a_signal(self, turn: Turn[R]) -> bool:
        """Then silence is no alarm, until the repeats so far have outlasted the signals."""
        if not (timeouts_s := self._awaited_signals_s(turn)):
            return False
        repeats = range(turn.row.repeats - _REPEATS_BEFORE_ESCALATING)
        waited_s = sum(self._next_repeat_s(turn, number) for number in repeats)
        return None in timeouts_s or waited_s < sum(filter(None, timeouts_s))

    def _next_repeat_s(self, turn: Turn[R], repeats: int | None = None) -> float:
        first_s = max(1, min(turn.row.timeout_s, _FIRST_REPEAT_S))
        cap_s = _REPEAT_CAP_FOR_A_SIGNAL_S if self._awaited_signals_s(turn) else _REPEAT_CAP_S
        return doubling_s(first_s, turn.row.repeats if repeats is None else repeats, cap_s)

    def _known(self, turn: Turn[R]) -> R:
        if not turn.row.status:  # raising parks the event, where an operator will see it
            raise LookupError(f"the {self.service} service has no such {self.noun}")
        return turn.row
