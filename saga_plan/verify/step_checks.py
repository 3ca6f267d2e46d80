"""What one move of a plan's service must be like. Each check returns what is wrong, or None."""

from collections.abc import Iterator

from saga_plan.verify.deeds import Cause, reason_of
from saga_plan.verify.moves import Move, Part
from saga_plan.verify.subject import Subject, fields_of
from saga_plan.verify.watching import DEPLOYMENT, Run
from saga_runtime.decision import CallContext, DeadlinePassed
from saga_runtime.errors import describe
from saga_runtime.facts import Fact, Setback, VerdictRequest
from saga_runtime.protocol.handlers import NotYet
from saga_runtime.protocol.rows import Progress, SagaRow, Signal
from saga_runtime.protocol.steps import snake_case
from saga_runtime.resolutions import Abandon, MarkDone, Retry
from saga_runtime.values import Unwinding, printable
from saga_testing.turn import Answer


def check_member(subject: Subject, move: Move) -> str | None:
    checks = [_facts, _proof] if move.before.book is subject.books[0] else _PARTICIPANT_CHECKS
    flaws = (flaw for check in checks for flaw in check(subject, move))
    return next((f"{move.before.service} {flaw}" for flaw in flaws), None)


def _deeds(subject: Subject, move: Move) -> Iterator[str]:
    course, was, now = subject.course, move.before.deeds, move.after.deeds
    own = {kind for step in course.of(move.before.service) for kind in (step.fact, step.undone)}
    for kind in now.begun - own:
        yield f"begins {kind.__name__}, which is no step of its own in this saga"
    for number, kind in enumerate(now.done):
        if number >= len(was.done) and kind in now.done[:number]:
            yield f"does {kind.__name__} twice"
        if number >= len(was.done) and kind in course.undos:
            yield from _undo(subject, move.after, kind, now.done[:number])
    if move.turn and (call := move.turn.called) and (kind := subject.cast.fact_of[type(call)]):
        if kind in now.done and type(call) not in subject.cast.own_calls:
            yield f"calls {kind.__name__} again, after it has succeeded"
        if kind in course.undos:
            yield from _undo(subject, move.after, kind, now.done)
    tried = {run.handler.gives for run in move.runs} | {move.after.trying}
    for kind, _ in was.refusals:
        if kind in tried:
            yield f"tries {kind.__name__} again, after its refusal"
    facts = subject.version.facts
    if move.before.heard_of & {facts.cancelled, facts.abandoned, facts.cancel_requested}:
        is_off = move.before.heard_of & {facts.cancelled, facts.abandoned}
        for kind in (now.begun - was.begun) & course.by_fact.keys():
            if is_off or course.by_fact[kind] is course.pivot:
                yield f"begins {kind.__name__}, though it has heard that the saga is called off"


def _undo(
    subject: Subject, part: Part, undo: type[Fact], done: tuple[type[Fact], ...]
) -> Iterator[str]:
    steps = subject.course.to_undo(subject.course.standing(done))
    if steps and steps[-1].undone is not undo:
        yield f"begins {undo.__name__} while its later step {steps[-1].name} stands"
    # A call of its own may have left something behind, though it never succeeded.
    if not steps and not any(subject.cast.fact_of[call] is undo for call in subject.cast.own_calls):
        yield f"begins {undo.__name__}, with nothing to undo"


def _handlers(subject: Subject, move: Move) -> Iterator[str]:
    runs, call = move.runs, move.turn and move.turn.called
    if call and move.turn and type(call) not in subject.cast.own_calls:
        try:
            made = subject.cast.watch.rehearse(move.before.book, move.turn.row)
        except Exception as error:
            yield f"cannot make the call {call}: {describe(error)}"
            return
        if [run.handler.gives for run in made] != [subject.cast.fact_of[type(call)]]:
            yield f"runs the wrong handler for the call {call}"
        wish = move.message.outcome if isinstance(move.message, Answer) else None
        if isinstance(wish, NotYet) and (call, call.wait_s) != (move.before.row.call, wish.wait_s):
            yield f"does not ask for {move.before.row.call} again, under its key and in time"
        key = f"{DEPLOYMENT}/{subject.opening.saga_id}/{call}"
        given = (value for run in made for value in run.given.values())
        if any(isinstance(value, CallContext) and value.key != key for value in given):
            yield f"calls {call} under a key that another saga or deployment may use"
        runs += made
    for run in runs:
        yield from _arguments(subject, run)


def _arguments(subject: Subject, run: Run) -> Iterator[str]:
    for name, kind, _ in run.handler.parameters:
        value = run.given[name]
        is_absent = kind not in subject.course.by_fact and kind is not subject.version.opening
        if issubclass(kind, Fact) and is_absent:
            if value is not None:
                yield f"gives {run.handler.name} a {kind.__name__} that this saga does not have"
        elif value is None or (issubclass(kind, Fact | Unwinding) and not isinstance(value, kind)):
            yield f"calls {run.handler.name} without its {kind.__name__}"
        elif isinstance(value, Fact) and not _is_as_given(subject, value):
            yield f"gives {run.handler.name} a {kind.__name__} with other fields than it had"


def _is_as_given(subject: Subject, fact: Fact) -> bool:
    """A service with calls of its own builds its facts itself."""
    cast, kind = subject.cast, type(fact)
    if kind not in subject.given or any(cast.fact_of[call] is kind for call in cast.own_calls):
        return True
    return fields_of(fact) in subject.given[kind]


def _facts(subject: Subject, move: Move) -> Iterator[str]:
    part, course, said = move.after, subject.course, set(move.before.said)
    for fact in move.published:
        kind, name, terms = type(fact), type(fact).__name__, fact.saga_terms
        if fact.step in said and not fact.attempt:
            yield f"publishes {name} twice"
        said.add(fact.step)
        found = terms and (terms.version, frozenset(terms.skipped), terms.timeout_s, terms.driver)
        wanted = subject.version.version, subject.skipped, subject.timeout_s, subject.cast.driver
        has_terms = subject.is_orchestrated or not subject.version.is_implied
        if fact.saga_id != subject.opening.saga_id or found != (wanted if has_terms else None):
            yield f"publishes {name} without its saga's id and terms"
        if (kind in course.by_fact or kind in course.undos) and kind not in part.deeds.done:
            yield f"publishes {name}, which it has not done"
        refused = {course.by_fact[step].refused for step, _ in part.deeds.refusals}
        is_refusal = any(kind is step.refused for step in course.steps)
        if is_refusal and kind not in refused and Cause.OWN not in part.deeds.causes:
            yield f"publishes {name}, though nothing was refused"
        if not is_refusal and not _is_as_given(subject, fact):
            yield f"publishes {name} with other fields than it was given"
        if kind in course.undos and snake_case(name) not in vars(fact)["unwinding"].undone:
            yield f"publishes {name}, but leaves it out of the undos that have run"
        if isinstance(fact, VerdictRequest) and fact.gives_up != isinstance(move.message, Abandon):
            yield "asks for the verdict, and misreports whether an operator has given up"


def _proof(subject: Subject, move: Move) -> Iterator[str]:
    """A trace and an audit take a row's word for which facts were published."""
    assert move.turn
    assert move.after.member
    part, state = move.after, move.turn.row.state
    said = {step.partition("#")[0] for step in move.before.said}
    said |= {fact.saga_label for fact in move.published}
    said -= {f"{part.service}.{subject.version.facts.verdict_requested.__name__}"}
    proved = set(move.after.member.published(state))
    if not isinstance(state, Progress | SagaRow):  # its columns show only how it has closed
        steps = {step.name for step in subject.course.steps}
        said, proved = said - steps, proved - steps
        if proved <= said and (proved or not said or state.is_open or part.standing):
            return
    for label in sorted(proved - said):
        yield f"has a row that says it published {label}, which it did not"
    for label in sorted(said - proved):
        yield f"has a row that does not show that it published {label}"


def _escalations(subject: Subject, move: Move) -> Iterator[str]:
    was, now, message = move.before, move.after, move.message
    escalation, owed = now.row.state.escalation or "", was.deeds.owed
    if now.deeds.owed and not escalation:
        yield f"tells no operator that {now.deeds.owed.__name__} was refused"
    outcomes = [(was.trying, message.outcome)] if isinstance(message, Answer) else []
    for kind, outcome in (*outcomes, *((run.handler.gives, run.result) for run in move.runs)):
        reason = reason_of(outcome) if kind is now.deeds.owed else None
        if reason and printable(reason) not in escalation:
            yield f"does not tell an operator why it was refused: {reason}"
    if owed and owed in now.deeds.done and escalation and not (now.deeds.owed or now.row.call):
        yield f"stays escalated after {owed.__name__} has succeeded"
    step = subject.course.by_fact.get(now.deeds.owed) if now.deeds.owed else None
    if now.deeds.owed and not (now.row.call or now.deadline_s or (step and step.signal)):
        yield f"never tries {now.deeds.owed.__name__} again"
    if owed and not was.row.call and isinstance(message, Retry | MarkDone | Abandon):
        is_step = owed in subject.course.by_fact
        is_allowed = not isinstance(message, Abandon) or (
            is_step and subject.course.can_be_abandoned
        )
        is_corrected = message in subject.checks.corrections(was.book)
        if move.is_idle == is_allowed and not is_corrected:
            verb = "refuses" if is_allowed else "accepts"
            yield f"{verb} an operator's {move.trigger.__name__}, after {owed.__name__} was refused"
    is_waiting = not (was.row.call or now.row.call or was.deeds != now.deeds)
    if isinstance(message, DeadlinePassed) and is_waiting and now.row.state.is_open:
        is_told = subject.version.facts.confirmed in now.heard_of
        if now.holds and not (escalation or is_told or now.deadline_s):
            yield f"holds {now.holds} past its deadline, and tells no operator"
        if escalation and is_told and not was.row.state.escalation:
            yield "calls a hold overdue, though it has heard that the saga is confirmed"


def _signals(subject: Subject, move: Move) -> Iterator[str]:
    """The first that is posted counts, once the service has heard of the saga, and no other."""
    message, part, facts = move.message, move.before, subject.version.facts
    if not isinstance(message, Signal):
        return
    step = next(step for step in subject.course.steps if step.name == message.step)
    is_first = all(kind is not step.fact for kind, _ in part.deeds.posted)
    is_settled = step.fact in part.deeds.done or any(part.deeds.refusals)
    is_called_off = part.heard_of & {facts.cancelled, facts.abandoned}
    is_unwinding = any(issubclass(kind, Setback) for kind in part.heard_of) or part.deeds.causes
    if not move.is_idle and (is_settled or is_called_off or not is_first):
        yield f"takes a signal for {step.name}, though that has been settled"
    is_known = subject.version.opening in part.heard_of
    if move.is_idle and is_first and is_known and not (is_settled or is_unwinding):
        yield f"ignores a signal for {step.name}"


_PARTICIPANT_CHECKS = [_deeds, _handlers, _facts, _proof, _escalations, _signals]
