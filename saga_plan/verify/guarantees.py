"""The guarantees that hold for any saga. Each check returns what is wrong, or None."""

from collections.abc import Sequence
from dataclasses import replace

from saga_plan.verify.ledger import in_words
from saga_plan.verify.parts import PLENTY, Fault, Move, Part, is_idle
from saga_plan.verify.subject import Subject
from saga_runtime.decision import Call, Refusal, Role
from saga_runtime.engine.stored import through_storage
from saga_runtime.errors import describe
from saga_runtime.facts import Fact
from saga_testing.turn import Turn, take_turn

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
    for effect in turn.effects:
        if type(effect) not in rule.effects:
            return f"{rule.decide.__name__} does not declare {type(effect).__name__}"
    flaw = (
        (turn.called and _check_call(turn.called, move))
        or _check_counters(move, turn)
        or _check_waits(subject, move.after, turn)
    )
    if flaw:
        return f"{book.service} {flaw}"
    if book is subject.books[0] and (flaw := _check_verdict(subject, move, turn)):
        return flaw
    return subject.check_move(move)


def check_storage(part: Part) -> str | None:
    """Another replica knows only what it reads back."""
    service, row = part.book.service, part.row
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


def check_duplicate(part: Part, event: Fact) -> str | None:
    """Any event that a service has had may come again, even once its step has been pruned."""
    book, pruned = part.book, replace(part.row, steps=set(part.repeats))
    try:
        turn = take_turn(book, pruned, event, dict.fromkeys(book.counters_for(event), PLENTY))
    except Exception as error:
        return f"a duplicate of {event.step} makes {book.service} raise {describe(error)}"
    if is_idle(pruned, turn):
        return None
    return f"a duplicate of {event.step} would now have an effect in {book.service}"


def check_state(subject: Subject, parts: Sequence[Part]) -> str | None:
    saga = parts[0].row.state
    if saga.is_open and not parts[0].has_deadline:
        return "the saga is running with no deadline"
    for part in () if subject.verdict(saga) else parts:
        if (call := part.row.call) and call.role is Role.IRREVERSIBLE:
            name = type(call).__name__
            return f"{part.book.service} calls {name}, an irreversible step, before the pivot"
    if (flaw := subject.check_state(parts)) or saga.is_open:
        return flaw
    ending = subject.ending(saga)
    for part in parts[1 : subject.members]:
        if call := part.row.call:
            return f"the saga is {ending} while {type(call).__name__} is unsettled"
        if not subject.is_completed(saga) and (kept := _kept(part)):
            return f"the saga is {ending}, but {part.book.service} has not undone {kept}"
    return None


def check_lull(subject: Subject, parts: Sequence[Part], worst: Fault) -> str | None:
    """When every event has arrived and every call is answered. Deadlines are only for silence."""
    saga = parts[0].row.state
    if any(part.row.state.escalation and (part.is_guest or part.mishaps) for part in parts):
        return None  # it waits for an operator
    if worst is Fault.NONE and not any(subject.veto in part.votes for part in parts):
        if subject.is_completed(saga):
            return None
        outcome = "stalls" if saga.is_open else f"is {subject.ending(saga)}"
        return f"nothing has gone wrong, but the saga {outcome}"
    return "the saga stalls, and only a deadline would move it on" if saga.is_open else None


def check_rest(subject: Subject, parts: Sequence[Part]) -> str | None:
    """When nothing more will happen. The saga does not wait for a guest."""
    is_completed = subject.is_completed(parts[0].row.state)
    for part in parts[1:]:
        if (escalation := part.row.state.escalation) and not part.is_guest:
            return f"the saga has ended, but {part.book.service} stays escalated: {escalation}"
        if part.is_guest and not (is_completed or escalation) and part.holds:
            return (
                f"the order is undone, but {part.book.service} keeps {part.holds} and tells nobody"
            )
    return None


def _check_call(call: Call, move: Move) -> str | None:
    ledger, name, answer = move.after.ledger, type(call).__name__, move.keys.get(str(call))
    if isinstance(answer, Refusal):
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
    if any(count < 0 for _, count in (*ledger.held, *ledger.used)):
        return "gives back units that it never took"
    for counter, (held, total) in turn.counters.items():
        if (taken := held - total) > (available := move.available.get(counter, 0)):
            return f"takes {in_words([(counter, taken)])} with {available:,} available"
    return None


def _check_waits(subject: Subject, part: Part, turn: Turn) -> str | None:
    state = part.row.state
    if (
        part.holds
        and state.is_open
        and not (part.has_deadline or part.row.call or state.escalation)
    ):
        return f"holds {part.holds} with no deadline"
    limit_s = subject.timeout_s + (_GUEST_PATIENCE_S if part.is_guest else _MEMBER_PATIENCE_S)
    wait_s = max(turn.deadline_s or 0, turn.called.wait_s if turn.called else 0)
    if wait_s <= limit_s:
        return None
    return f"waits {wait_s / _DAY_S:,.0f} days, in a saga whose time-out is {subject.timeout_s:g} s"


def _check_verdict(subject: Subject, move: Move, turn: Turn) -> str | None:
    was, now = move.before.row.state, move.after.row.state
    if subject.verdict(was) not in (None, subject.verdict(now)):
        return f"the order goes from {subject.verdict(was)} to {subject.verdict(now)}"
    if not was.is_open and was != now:
        return f"the order changes after its saga is {subject.ending(was)}"
    if subject.verdict(now) or turn.deadline_s is None:
        return None
    if move.message is not subject.opening_request:
        return "the saga's time-out is started again"
    if turn.deadline_s != subject.timeout_s:
        return f"the saga times out after {turn.deadline_s:g} s, not its {subject.timeout_s:g} s"
    return None


def _kept(part: Part) -> str:
    final = (Role.PIVOT, Role.IRREVERSIBLE)
    calls = sorted(call.__name__ for call in part.ledger.standing if call.role in final)
    return ", ".join(filter(None, [part.holds, *calls, "its sale" if part.ledger.used else ""]))
