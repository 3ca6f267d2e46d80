"""Enters a move in the verifier's own books: the ledger of calls and counters, and the deeds."""

from saga_plan.verify.deeds import Cause, Deeds, reason_of
from saga_plan.verify.ledger import Ledger
from saga_plan.verify.moves import PLENTY, Move, is_reminder
from saga_plan.verify.subject import Subject, fields_of
from saga_runtime.decision import DeadlinePassed
from saga_runtime.facts import Fact, Setback, VerdictRequest
from saga_runtime.protocol.rows import Cancel, Performed, Signal, Status
from saga_runtime.resolutions import Abandon, MarkDone, Resolution, Retry
from saga_testing.turn import Answer


def ledger_after(subject: Subject, move: Move) -> Ledger:
    part, message, call = move.before, move.message, move.before.row.call
    ledger = part.ledger.adjusted(move.turn.counters if move.turn else {})
    if call and isinstance(message, Answer):
        if type(call) in subject.cast.fact_of and type(call) not in subject.cast.own_calls:
            return ledger  # a handler's, which is among the deeds
        return ledger.answered(call, subject.checks.terms(call, part.row.state), message.outcome)
    if not isinstance(message, Resolution) or move.is_idle:
        return ledger
    if message in subject.checks.corrections(part.book):
        ledger = ledger._replace(corrections=ledger.corrections | {message})
    return ledger.done_by_hand() if isinstance(message, MarkDone) else ledger


def deeds_after(subject: Subject, move: Move) -> Deeds:
    if move.before.is_guest or (move.is_idle and not isinstance(move.message, Answer)):
        return move.before.deeds
    if move.before.book is subject.books[0]:
        return _causes_after(move)
    deeds = _signals_after(subject, move, _message_after(subject, move))
    for run in move.runs:
        deeds = _settled(subject, deeds, run.handler.gives, run.result)
    if move.turn and (call := move.turn.called):
        deeds = deeds.began(subject.cast.fact_of[type(call)])
    if not move.runs and move.available and PLENTY not in move.available.values():
        # Rules of its own may refuse a step for want of a counter.
        is_refused = any(isinstance(fact, Setback) for fact in move.published)
        deeds = deeds.because(Cause.OWN) if is_refused else deeds
    return deeds


def _causes_after(move: Move) -> Deeds:
    deeds, message = move.before.deeds, move.message
    if move.before.row.state.status is not Status.PENDING or deeds.causes:
        return deeds
    match message:
        case Cancel():
            return deeds.because(Cause.CANCELLED)
        case DeadlinePassed() if not is_reminder(message):
            return deeds.because(Cause.TIMED_OUT)
        case VerdictRequest(gives_up=True):
            return deeds.because(Cause.GAVE_UP)
        case Setback() if message.is_optional:
            return deeds.because(Cause.OWN)
    return deeds


def _message_after(subject: Subject, move: Move) -> Deeds:
    deeds, message, call = move.before.deeds, move.message, move.before.row.call
    if call and isinstance(message, Answer):
        kind, outcome = subject.cast.fact_of[type(call)], message.outcome
        if type(call) not in subject.cast.own_calls:
            is_final = isinstance(outcome, Performed) or reason_of(outcome) is not None
            return _settled(subject, deeds, kind, outcome) if is_final else deeds
        if kind in deeds.done:  # made anew on corrected terms, which the ledger follows
            return deeds
        if outcome == call.outcomes[0] or reason_of(outcome) is not None:
            return _settled(subject, deeds, kind, outcome)
        is_given_up = move.turn and move.turn.called and type(move.turn.called) is not type(call)
        return deeds.because(Cause.OWN) if is_given_up else deeds
    if isinstance(message, MarkDone) and deeds.owed:
        subject.note_given(deeds.owed, dict(message.fields))
        return deeds.did(deeds.owed)._replace(is_by_hand=True)
    step = subject.course.by_fact.get(deeds.owed) if deeds.owed else None
    if isinstance(message, Retry) and step and step.signal:
        return deeds._replace(owed=None)
    if (isinstance(message, Abandon) and step) or message in subject.checks.abandoning_requests:
        return deeds.because(Cause.ABANDONED)._replace(owed=None)
    asks = any(isinstance(fact, VerdictRequest) for fact in move.published)
    if isinstance(message, Resolution) and asks:
        deeds = deeds._replace(has_asked=True)
        return deeds.because(Cause.GAVE_UP) if isinstance(message, Abandon) else deeds
    if isinstance(message, subject.version.facts.abandoned) and step:
        return deeds._replace(owed=None)
    return deeds


def _signals_after(subject: Subject, move: Move, deeds: Deeds) -> Deeds:
    """A signal has no handler to watch, so its step is done when its fact is first published."""
    course, message = subject.course, move.message
    said = {type(fact) for fact in move.published}
    escalation = (move.turn and move.turn.row.state.escalation) or ""
    if escalation == move.before.row.state.escalation and not isinstance(message, Signal):
        escalation = ""  # only a new one tells of a refusal
    for step in (step for step in course.of(move.before.service) if step.signal):
        if isinstance(message, Signal) and message.step == step.name:
            if isinstance(message.outcome, Fact):
                subject.note_given(type(message.outcome), fields_of(message.outcome))
            deeds = deeds._replace(posted=deeds.posted | {(step.fact, reason_of(message.outcome))})
        if step.fact in deeds.done or any(kind is step.fact for kind, _ in deeds.refusals):
            continue
        reasons = [reason for kind, reason in deeds.posted if kind is step.fact]
        if step.fact in said and None in reasons:
            deeds = deeds.did(step.fact)
            continue
        if isinstance(message, DeadlinePassed) and step.timeout_s == move.before.deadline_s:
            reasons.insert(0, f"no {step.name} came within {step.timeout_s:g} s")
        is_refused = step.refused in said or escalation.startswith(f"{step.name} was refused")
        if is_refused and (refusals := [reason for reason in reasons if reason is not None]):
            deeds = deeds.was_refused(course, step.fact, refusals[0])
            if step in course.after_pivot:  # it may be posted again
                deeds = deeds._replace(
                    posted=frozenset(p for p in deeds.posted if p[0] is not step.fact)
                )
    return deeds


def _settled(subject: Subject, deeds: Deeds, kind: type[Fact], outcome: object) -> Deeds:
    fact = outcome.fact if isinstance(outcome, Performed) else outcome
    if isinstance(fact, Fact):
        subject.note_given(type(fact), fields_of(fact))
    if (reason := reason_of(outcome)) is not None:
        return deeds.was_refused(subject.course, kind, reason)
    return deeds.did(kind)
