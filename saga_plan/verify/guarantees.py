"""The guarantees that hold for any saga. Each check returns what is wrong, or None."""

from collections.abc import Sequence
from dataclasses import replace

from saga_plan.verify.deeds import reason_of
from saga_plan.verify.ledger import in_words
from saga_plan.verify.log_checks import check_log
from saga_plan.verify.moves import Fault, Move, Part, is_idle
from saga_plan.verify.parts import Parts
from saga_plan.verify.saga_checks import check_ending, check_order, check_verdict
from saga_plan.verify.step_checks import check_member
from saga_plan.verify.subject import Subject
from saga_runtime.decision import Call, Role
from saga_runtime.engine.stored import through_storage
from saga_runtime.errors import HeldBackError, describe
from saga_runtime.facts import Fact, Setback
from saga_runtime.protocol.rows import Saga, Status
from saga_runtime.resolutions import Resolution
from saga_testing.turn import Turn

_DAY_S = 24 * 60 * 60
# How much longer than the saga's time-out a service may wait. Nothing waits for a guest.
_MEMBER_PATIENCE_S = _DAY_S
_GUEST_PATIENCE_S = 366 * _DAY_S


def check_move(subject: Subject, move: Move) -> str | None:
    book, turn = move.before.book, move.turn
    if move.trigger not in book.rules:
        return f"{book.service} has no rule for {move.trigger.__name__}"
    rule = book.rules[move.trigger]
    if not turn:
        return f"{book.service}'s rule {rule.decide.__name__} raises {move.error}"
    for effect in turn.effects if move.message is not subject.opening_request else ():
        if type(effect) not in rule.effects:
            return f"{rule.decide.__name__} does not declare {type(effect).__name__}"
    flaw = (
        (turn.called and _check_call(turn.called, move))
        or _check_counters(move, turn)
        or _check_waits(subject, move.after, turn)
    )
    if flaw:
        return f"{book.service} {flaw}"
    if book is subject.books[0] and (flaw := next(check_verdict(subject, move), None)):
        return flaw
    flaw = subject.checks.check_move(move)
    return flaw or (check_member(subject, move) if move.before.member else None)


def check_storage(part: Part) -> str | None:
    """Another replica knows only what it reads back."""
    service, row = part.service, part.row
    try:
        stored = through_storage(part.book, row)
    except Exception as error:
        return f"{service} cannot store this and read it back: {describe(error)}"
    for was, now in ((row.state, stored.state), (row.call, stored.call)):
        for name, value in vars(was).items() if was else ():
            is_timer = isinstance(was, Call) and name == "wait_s"  # stored as a time
            if not is_timer and (read := getattr(now, name)) != value:
                field = f"{type(was).__name__}.{name}"
                return f"{service} stores {field} = {value!r}, and reads it back as {read!r}"
    return None


def check_duplicate(parts: Parts, part: Part, event: Fact) -> str | None:
    """Any event that a service has had may come again, even once its step has been pruned."""
    pruned = replace(part.row, steps=set(part.repeats))
    try:
        turn, _, _ = parts.turn(part, pruned, event)
    except Exception as error:
        return f"a duplicate of {event.step} makes {part.service} raise {describe(error)}"
    is_same = parts.contents(part.book, turn.row) == part.contents
    if is_same and not (turn.effects or turn.counters or turn.deadline_s):
        return None
    return f"a duplicate of {event.step} would now have an effect in {part.service}"


def check_way_out(parts: Parts, part: Part) -> str | None:
    """While a call is open, its answer is the way out."""
    if not (part.member and (escalation := part.row.state.escalation)) or part.row.call:
        return None
    if any(isinstance(m.message, Resolution) and not m.is_idle for m in parts.own_moves(part)):
        return None
    return f"{part.service} refuses every action of an operator, though it says: {escalation}"


def check_versions(parts: Parts, move: Move) -> str | None:
    """A service never guesses at a version that it lacks, and lets one that was dropped lie."""
    event, part = move.message, move.before
    terms = event.saga_terms if isinstance(event, Fact) else None
    if not (terms and part.member and isinstance(event, Fact) and part in parts.fresh):
        return None
    newer, other, dropped = {"version": 10**6}, {"shape": "other"}, {"version": 0}
    for change in (newer, other, dropped):
        foreign = event.model_copy(update={"saga_terms": terms.model_copy(update=change)})
        try:
            is_right = (
                is_idle(part.row, parts.turn(part, part.row, foreign)[0]) and change is dropped
            )
        except Exception as error:
            is_right = isinstance(error, HeldBackError) and change is not dropped
        if not is_right:
            verb = "ignore" if change is dropped else "hold back"
            return f"{part.service} does not {verb} {event.step} of a version that it lacks"
    return None


def check_state(subject: Subject, parts: Sequence[Part]) -> str | None:
    saga = parts[0].row.state
    if saga.is_open and parts[0].deadline_s is None:
        return "the saga is running with no deadline"
    for part in parts if saga.status is Status.PENDING else ():
        if (call := part.row.call) and call.role is Role.IRREVERSIBLE:
            name = type(call).__name__
            return f"{part.service} calls {name}, an irreversible step, before the pivot"
    flaw = subject.checks.check_state(parts) or next(check_order(subject, parts), None)
    flaw = flaw or next(check_log(subject, parts), None)
    return flaw if flaw or saga.is_open else next(check_ending(subject, parts), None)


def check_lull(parts: Sequence[Part], worst: Fault) -> str | None:
    """When every event has arrived and every call is answered. Deadlines are only for silence."""
    saga = parts[0].row.state
    if any(part.row.state.escalation and (part.is_guest or part.mishaps) for part in parts):
        return None  # it waits for an operator
    # With no fault, a plain handler or a guest may still object to this example.
    is_vetoed = any(issubclass(vote, Setback) for part in parts for vote in part.votes)
    if worst is Fault.NONE and not (is_vetoed or any(part.deeds.refusals for part in parts)):
        if saga.saga is Saga.COMPLETED:
            return None
        outcome = "stalls" if saga.is_open else f"is {saga.saga}"
        return f"nothing has gone wrong, but the saga {outcome}"
    return "the saga stalls, and only a deadline would move it on" if saga.is_open else None


def check_rest(parts: Sequence[Part]) -> str | None:
    """When nothing more will happen. The saga does not wait for a guest."""
    is_completed = parts[0].row.state.saga is Saga.COMPLETED
    for part in parts[1:]:
        if (escalation := part.row.state.escalation) and part.member:
            return f"the saga has ended, but {part.service} stays escalated: {escalation}"
        if part.member and _is_left_open(part):
            return f"the saga has ended, but {part.service} still counts it as running"
        if part.is_guest and not (is_completed or escalation) and part.holds:
            return f"the saga is undone, but {part.service} keeps {part.holds} and tells nobody"
    return None


def _is_left_open(part: Part) -> bool:
    return bool(
        part.row.state.is_open and part.row.state != part.book.blank(part.row.state.order_id)
    )


def _check_call(call: Call, move: Move) -> str | None:
    ledger, name, answer = move.after.ledger, type(call).__name__, move.keys.get(str(call))
    if reason_of(answer) is not None:
        return f"retries {name} under the key that was refused, so it would be refused again"
    if call.role is Role.OTHER or type(call) not in ledger.done:
        return None
    if call.role is not Role.HOLD or not ledger.corrections:  # a hold is made anew on new terms
        return f"calls {name} again, after it has succeeded"
    if answer is not None:
        return f"calls {name} on new terms under its old key, so it would get the old answer"
    return None


def _check_counters(move: Move, turn: Turn) -> str | None:
    ledger = move.after.ledger
    # A step may add to a counter, as a delivery of goods does, for as long as that step stands.
    counts = (*ledger.held, *(() if move.after.standing else ledger.used))
    if any(count < 0 for _, count in counts) and not move.after.deeds.is_by_hand:
        return "gives back units that it never took"
    for counter, (held, total) in turn.counters.items():
        if (taken := held - total) > (available := move.available.get(counter, 0)):
            return f"takes {in_words([(counter, taken)])} with {available:,} available"
    return None


def _check_waits(subject: Subject, part: Part, turn: Turn) -> str | None:
    state = part.row.state
    is_watched = part.deadline_s is not None or part.row.call or state.escalation
    # Once it has heard a verdict, the plan's own service watches over it.
    is_told = part.member and subject.version.facts.confirmed in part.heard_of
    if part.holds and state.is_open and not (is_watched or is_told):
        return f"holds {part.holds} with no deadline"
    patience_s = _GUEST_PATIENCE_S if part.is_guest else _MEMBER_PATIENCE_S
    limit_s = 1.1 * subject.timeout_s + subject.signals_s + patience_s
    wait_s = max(turn.deadline_s or 0, turn.called.wait_s if turn.called else 0)
    if wait_s <= limit_s:
        return None
    return f"waits {wait_s / _DAY_S:,.0f} days, in a saga whose time-out is {subject.timeout_s:g} s"
