"""Holds an orchestrated saga's log of steps against what the services have really done."""

from collections.abc import Iterator, Sequence

from saga_plan.verify.moves import Part
from saga_plan.verify.subject import Subject
from saga_runtime.protocol.history import logged_steps
from saga_runtime.protocol.rows import Saga
from saga_runtime.protocol.steps import Step


def check_log(subject: Subject, parts: Sequence[Part]) -> Iterator[str]:
    entries = logged_steps(parts[0].row.state.history or ())
    if entries and not subject.is_orchestrated:
        yield "a choreographed saga has a log of steps"
    for step in subject.course.steps if subject.is_orchestrated else ():
        part = next(part for part in parts if part.service == step.service)
        statuses = [entry["status"] for entry in entries if entry["step"] == step.name]
        for flaw in _check_step(parts[0], part, step, statuses):
            yield f"the log of steps has {step.name} as {statuses}, but {flaw}"


def _check_step(owner: Part, part: Part, step: Step, statuses: Sequence[str]) -> Iterator[str]:
    saga, deeds, logged = owner.row.state, part.deeds, set(statuses)
    is_done, stands = step.fact in deeds.done, step in part.standing
    endings = logged & {"failed", "compensated", "skipped"}
    if len(logged) < len(statuses) or len(endings) > 1:
        yield "no step can be all of those"
    if (step.fact in deeds.begun or logged) and "started" not in logged:
        yield "no step may begin without its command"
    if "done" in logged and not is_done:
        yield "it has not been done"
    if "failed" in logged and is_done:
        yield "it has been done"
    # A call of its own may leave something to undo, though it never succeeded.
    if "compensated" in logged and (stands or not (is_done or step.undone in deeds.done)):
        yield "it has not been undone"
    if endings and (step in part.to_undo or part.trying is step.fact):
        yield "it is still in effect"
    if saga.saga is Saga.COMPLETED and logged != {"started", "done"}:
        yield "the saga is COMPLETED"
    if saga.saga is Saga.FAILED and logged and not endings:
        yield "the saga has ended"
    if saga.saga is Saga.FAILED and "skipped" in logged and is_done and step.undone and not stands:
        yield "it was done and undone"
