"""A verdict that goes against what a service did, as after a database was restored from a backup.

No saga's guarantees survive that. The service must do nothing but tell an operator, and leave them
a way out.
"""

from typing import Any

from saga_plan.verify.moves import Move, Part
from saga_plan.verify.parts import Parts
from saga_runtime.facts import Fact, Setback
from saga_runtime.resolutions import Abandon, MarkDone
from saga_runtime.values import Unwinding


def check_contradiction(parts: Parts, part: Part) -> str | None:
    if not (kind := _contrary_verdict(parts, part)):
        return None
    state = part.row.state
    fields: dict[str, Any] = {kind.model_fields["saga_id"].alias or "saga_id": state.order_id}
    why: dict[str, Any] = (
        {"unwinding": Unwinding(reason="restored")} if issubclass(kind, Setback) else {}
    )
    [move, *_] = parts.moves(part, kind(**fields, **why, saga_terms=state.terms))
    is_quiet = move.turn and not (move.effects or move.turn.counters)
    if not (is_quiet and move.after.row.state.escalation):
        flaw: str | None = "does other than tell an operator"
    else:
        flaw = _check_ways_out(parts, move.after, is_confirmed=not why)
    return flaw and f"given {kind.__name__} now, as after a restore, {part.service} {flaw}"


def _contrary_verdict(parts: Parts, part: Part) -> type[Fact] | None:
    facts, state = parts.subject.version.facts, part.row.state
    heard = part.heard_of & {facts.confirmed, facts.cancelled, facts.abandoned}
    is_calm = not (part.row.call or state.escalation or state.is_open or part.deeds.causes)
    if not (part.member and is_calm and parts.subject.course.of(part.service) and len(heard) == 1):
        return None
    contrary = facts.cancelled if facts.confirmed in heard else facts.confirmed
    return contrary if contrary in part.book.rules and facts.abandoned not in heard else None


def _check_ways_out(parts: Parts, part: Part, is_confirmed: bool) -> str | None:
    course = parts.subject.course
    owed = [step.fact for step in course.of(part.service) if step in course.after_pivot]
    last = owed[-1] if owed and is_confirmed else None
    for action in parts.actions(part, last):
        [move, *_] = parts.moves(part, action)
        name, end = type(action).__name__, _settled(parts, move)
        if move.error or end.error:
            return f"raises on an operator's {name}: {move.error or end.error}"
        if move.is_idle:
            if isinstance(action, MarkDone):
                return "refuses an operator's MarkDone"
        elif end.after.row.state.escalation:
            return f"stays escalated after an operator's {name}"
        elif isinstance(action, MarkDone) and last and [*map(type, move.published)] != [last]:
            return f"does not publish {last.__name__}, which an operator has done"
        elif isinstance(action, Abandon) and not is_confirmed and end.after.to_undo:
            return f"keeps {end.after.holds} after an operator's Abandon"
    return None


def _settled(parts: Parts, move: Move) -> Move:
    """Once the calls that it leads to have succeeded. An undo takes one for each step."""
    for _ in parts.subject.course.steps:
        if move.after.row.call and not move.error:
            move = parts.own_moves(move.after)[0]
    return move
