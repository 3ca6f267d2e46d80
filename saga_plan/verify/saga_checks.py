"""What must hold between a plan's services, by their deeds. Each check yields what is wrong."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from saga_plan.verify.deeds import Cause
from saga_plan.verify.moves import Move, Part, is_reminder
from saga_plan.verify.subject import Subject
from saga_runtime.decision import Role
from saga_runtime.facts import Undo, VerdictRequest
from saga_runtime.protocol.rows import Saga, SagaRow, Status
from saga_runtime.protocol.steps import snake_case
from saga_runtime.values import printable


def check_order(subject: Subject, parts: Sequence[Part]) -> Iterator[str]:
    """Of steps, undos and the verdict."""
    course, saga = subject.course, parts[0].row.state
    begun = {kind for part in parts for kind in part.deeds.begun}
    done = {kind for part in parts for kind in part.deeds.done}
    is_confirmed = saga.status is Status.CONFIRMED
    missing = next((step for step in course.steps if step.fact not in done), None)
    for step in (step for step in course.steps if step.fact in begun):
        if step in course.after_pivot and not is_confirmed:
            yield f"{step.service} begins {step.name}, though the saga is not confirmed"
        if missing and course.stage[missing] < course.stage[step]:
            yield f"{step.service} begins {step.name} before {missing.name} is done"
    if is_confirmed and missing in course.until_pivot and missing:
        yield f"the saga is confirmed, but {missing.name} is not done"
    causes = {cause for part in parts for cause in part.deeds.causes}
    is_refused = any(part.deeds.refusals for part in parts)
    undos = sorted(kind.__name__ for kind in begun & course.undos)
    if undos and is_confirmed and Cause.ABANDONED not in causes:
        yield f"the saga is confirmed, but {undos[0]} has begun"
    if (undos or saga.unwinding) and not (causes or is_refused):
        yield "the saga is being undone, though nothing has gone wrong"
    pivot, tried = course.final_pivot, done | {part.trying for part in parts}
    if pivot and pivot.fact in tried and (undos or saga.status is Status.CANCELLED):
        yield f"the saga is being undone, though {pivot.name} has begun and has no undo"
    if not (parts[0].deeds.causes or Cause.ABANDONED in causes):
        yield from _check_reverse_order(subject, parts)


def _check_reverse_order(subject: Subject, parts: Sequence[Part]) -> Iterator[str]:
    """After a refusal. A cancellation undoes every step at once."""
    course = subject.course
    left = [step for part in parts for step in part.to_undo]
    left += [course.by_fact[part.trying] for part in parts if part.trying in course.by_fact]
    for part in parts:
        for kind in part.deeds.begun & course.undos:
            undone = [step for step in course.of(part.service) if step.undone is kind][-1]
            for step in (s for s in left if course.stage[s] > course.stage[undone]):
                yield f"{part.service} begins {kind.__name__} before {step.name} is undone"


def check_ending(subject: Subject, parts: Sequence[Part]) -> Iterator[str]:
    saga, members = parts[0].row.state, parts[1 : len(subject.cast.members)]
    ending = f"the saga is {saga.saga}"
    is_abandoned = any(Cause.ABANDONED in part.deeds.causes for part in members)
    confirmed = Saga.ABANDONED if is_abandoned else Saga.COMPLETED
    for part in members:
        if call := part.row.call:
            yield f"{ending} while {type(call).__name__} is unsettled"
        if saga.saga is Saga.COMPLETED:
            for step in subject.course.of(part.service):
                if step not in part.standing:
                    yield f"{ending}, but {part.service} has not done {step.name}"
        elif kept := _kept(part):
            yield f"{ending}, but {part.service} has not undone {kept}"
    if saga.saga is not {Status.CONFIRMED: confirmed, Status.CANCELLED: Saga.FAILED}.get(
        saga.status
    ):
        yield f"{ending}, though it is {saga.status}"
    if saga.escalation:
        yield f"{ending}, but it stays escalated: {saga.escalation}"
    if saga.saga is not Saga.COMPLETED:
        yield from (f"{ending}, but {flaw}" for flaw in _check_story(subject, saga, parts))


def _kept(part: Part) -> str:
    final = (Role.PIVOT, Role.IRREVERSIBLE)
    calls = sorted(call.__name__ for call in part.ledger.standing if call.role in final)
    if part.standing != part.to_undo or (part.deeds.is_by_hand and not part.ledger.terms):
        # A step with no undo keeps its counters and calls, and an undo by hand touches none.
        return ", ".join(step.name for step in part.to_undo)
    return ", ".join(filter(None, [part.holds, *calls, "its sale" if part.ledger.used else ""]))


def _check_story(subject: Subject, saga: SagaRow, parts: Sequence[Part]) -> Iterator[str]:
    """What a client is told: `failed_step`, `reason` and `compensations_run`."""
    if not (why := saga.unwinding):
        yield "it gives no reason"
        return
    undos = {kind for part in parts for kind in part.deeds.done if kind in subject.course.undos}
    if saga.saga is Saga.FAILED and issubclass(verdict := subject.version.facts.cancelled, Undo):
        undos.add(verdict)
    if sorted(why.undone) != (ran := sorted(snake_case(kind.__name__) for kind in undos)):
        yield f"it reports the undos {list(why.undone)}, where {ran} have run"
    if not any(_is_told(subject, parts, part, why.failed_step, why.reason) for part in parts):
        yield f"it blames {why.failed_step or 'no step'} for {why.reason!r}, which did not happen"


def _is_told(
    subject: Subject, parts: Sequence[Part], part: Part, failed_step: str | None, reason: str
) -> bool:
    causes = part.deeds.causes
    if part is parts[0]:
        return failed_step is None and (
            (Cause.CANCELLED in causes and reason.startswith("cancelled by"))
            or (Cause.TIMED_OUT in causes and reason == f"timed out after {subject.timeout_s:g} s")
        )
    if part.is_guest:  # a veto is in its own words
        return bool(part.votes) and Cause.OWN in parts[0].deeds.causes
    return failed_step == part.service and (
        any(reason == printable(given) for _, given in part.deeds.refusals)
        or (Cause.GAVE_UP in causes and reason == "given up by an operator")
        or (Cause.ABANDONED in causes and reason.startswith("abandoned: "))
        or Cause.OWN in causes
    )


def check_verdict(subject: Subject, move: Move) -> Iterator[str]:
    """A move of the plan's own service."""
    assert move.turn
    was, now, noun = move.before.row.state, move.turn.row.state, subject.noun
    if now.fingerprint != "first" or (move.message is subject.second_request and not move.is_idle):
        yield f"the {noun} cannot tell a repeat of its request from another with the same id"
    if was.status not in (None, Status.PENDING, now.status):
        yield f"the {noun} goes from {was.status} to {now.status}"
    if not was.is_open and vars(was) | {"repeats": 0} != vars(now) | {"repeats": 0}:
        yield f"the {noun} changes after its saga is {was.saga}"
    if was.unwinding and not (
        now.unwinding
        and (was.unwinding.failed_step, was.unwinding.reason)
        == (now.unwinding.failed_step, now.unwinding.reason)
    ):
        yield f"the {noun}'s reason for failing changes"
    if move.after.deeds.causes - move.before.deeds.causes - {Cause.OWN} and not move.published:
        yield f"the {noun} is called off, but nobody is told"
    if now.status is Status.CANCELLED and not move.after.deeds.causes:
        yield from _check_reported_order(subject, now)
    if now.status is Status.PENDING and move.turn.deadline_s and not move.after.deeds.causes:
        due_s = getattr(move.message, "age_s", 0) + move.turn.deadline_s
        if not (move.message is subject.opening_request or is_reminder(move.message)):
            yield "the saga's time-out is started again"
        elif due_s > 1.001 * subject.timeout_s or (
            due_s != subject.timeout_s and not subject.is_orchestrated
        ):
            yield f"the saga times out after {due_s:g} s, not its {subject.timeout_s:g} s"
    is_asked = isinstance(move.message, VerdictRequest) and not move.before.repeats
    if is_asked and now.status is not Status.PENDING and not move.published:
        yield "a service asks for the verdict, and is not given it"


def _check_reported_order(subject: Subject, saga: SagaRow) -> Iterator[str]:
    course = subject.course
    stages = {
        snake_case(s.undone.__name__): course.stage[s] for s in course.until_pivot if s.undone
    }
    undone = [name for name in saga.unwinding.undone if name in stages] if saga.unwinding else []
    for first, second in combinations(undone, 2):
        if stages[first] < stages[second]:
            yield f"the saga reports {first} before {second}, which ran first"
