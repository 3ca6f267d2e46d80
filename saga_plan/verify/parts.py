"""Works out every move that a part can make.

Each part and each move is worked out once, and is compared by identity from then on. That is what
lets the search go through millions of moves in Python.
"""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from pydantic_core import to_json

from saga_plan.verify.deeds import reason_of
from saga_plan.verify.moves import PLENTY, Fault, Move, Part, is_idle, is_reminder
from saga_plan.verify.recording import deeds_after, ledger_after
from saga_plan.verify.subject import Subject, fields_of
from saga_plan.verify.watching import Run
from saga_runtime.decision import DeadlinePassed, Role
from saga_runtime.engine.batch import Row
from saga_runtime.errors import RefusedError, describe
from saga_runtime.facts import Fact, VerdictRequest
from saga_runtime.protocol.rows import Cancel, PlanRow, Signal, Status
from saga_runtime.resolutions import Abandon, MarkDone, Resolution, Retry
from saga_runtime.rulebook import Rulebook
from saga_testing.turn import Answer, Turn, take_turn


class Parts:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.turns = 0  # how many times a rule has been run
        self.deliveries: list[tuple[int, Fact]] = []  # (index of the reader, event), by bit
        self._parts: dict[object, Part] = {}
        self._presents: dict[object, int] = {}
        self._bits: dict[tuple[int, type, str], int] = {}
        self._signals = {book: [*subject.signals(book.service)] for book in subject.books}
        course, facts = subject.course, subject.version.facts
        last = max(map(course.stage.__getitem__, course.until_pivot), default=0)
        self._steering = {step.name for step in course.steps if course.stage[step] >= last}
        self._steering |= {facts.cancel_requested.__name__} if facts.cancel_requested else set()
        self.fresh = tuple(
            self._one_of_its_kind(Part(book, member, Row(book.blank(subject.opening.saga_id))))
            for book, member in zip_longest(subject.books, subject.cast.members)
        )
        [self.opening, *_] = self.moves(self.fresh[0], subject.opening_request)

    def on_delivery(self, part: Part, bit: int) -> list[Move]:
        if (moves := part.deliveries.get(bit)) is None:
            moves = part.deliveries[bit] = self.moves(part, self.deliveries[bit][1])
        return moves

    def own_moves(self, part: Part) -> list[Move]:
        """What can happen to it with no event: an answer, a deadline, a client, an operator.

        If it has a call open, the first is that call's success.
        """
        if part.own_moves is None:
            messages = self._messages(part)
            part.own_moves = [move for each in messages for move in self.moves(part, each)]
        return part.own_moves

    def moves(self, part: Part, message: object) -> list[Move]:
        """If the rule reads counters: with plenty, with just enough, and with each one short."""
        first = None
        try:
            moves = [first := self._move(part, message, None)]
            changes = first.turn.counters if first.turn else {}
            taken = {name: held - total for name, (held, total) in changes.items()}
            enough = {name: max(taken.get(name, 0), 1) for name in first.available}
            short = [enough | {name: count - 1} for name, count in enough.items()]
            for available in (enough, *short) if enough else ():
                moves.append(move := self._move(part, message, available))
                move.fault = max(move.fault, Fault.REFUSAL)
        except RefusedError as error:
            if isinstance(message, Resolution):  # the operator is told why, and nothing changes
                return [Move(part, part, message, {}, Fault.OTHER, _no_turn(part), is_idle=True)]
            if message is self.subject.opening_request and first:  # for want of a counter
                return [first]
            return [Move(part, part, message, {}, error=describe(error))]
        except Exception as error:
            return [Move(part, part, message, {}, error=describe(error))]
        if not changes and all((m.after, m.sends) == (first.after, first.sends) for m in moves):
            first.available = {}
            return [first]
        return moves

    def turn(
        self, part: Part, row: Row[Any], message: object, free: Mapping[str, int] | None = None
    ) -> tuple[Turn, dict[str, int], tuple[Run, ...]]:
        """Also gives the counters that it read, and the handlers that it ran."""
        read: dict[str, int] = {}

        def look_up(name: str) -> int:
            return read.setdefault(name, PLENTY if free is None else free.get(name, PLENTY))

        subject = self.subject
        book = subject.starter if message is subject.opening_request else part.book
        self.turns += 1
        subject.cast.watch.runs()
        return take_turn(book, row, message, look_up), read, subject.cast.watch.runs()

    def actions(self, part: Part, kind: type[Fact] | None) -> list[object]:
        """All that an operator can ask, where `kind` is what they may have done by hand."""
        cast = self.subject.cast
        is_own = any(cast.fact_of[call] is kind for call in cast.own_calls)
        fields = fields_of(self.subject.sample(kind)) if kind and not is_own else {}
        actions = Retry(), MarkDone(fields), Abandon(), *self.subject.checks.corrections(part.book)
        return [action for action in actions if type(action) in part.book.rules]

    def _messages(self, part: Part) -> list[object]:
        book, subject = part.book, self.subject
        messages: list[object] = [*map(Answer, part.row.call.outcomes)] if part.row.call else []
        messages += self._signals[book]
        requests = *subject.checks.awaited_requests, *subject.checks.abandoning_requests
        messages += (each for each in requests if type(each) in book.rules)
        if part.deadline_s is not None:
            is_undecided = book is subject.books[0] and not self._is_decided(part)
            if is_undecided and subject.is_orchestrated:
                messages.append(DeadlinePassed(age_s=0.99 * subject.timeout_s))
            messages.append(DeadlinePassed())
        if Cancel in book.rules:
            messages += [Cancel(), subject.second_request]
        if part.row.state.escalation:
            messages += self.actions(part, part.deeds.owed)
        for kind in (kind for kind in book.rules if hasattr(kind, "examples")):
            messages += kind.examples(subject.opening)
        return messages

    def _move(self, part: Part, message: object, free: Mapping[str, int] | None) -> Move:
        turn, read, runs = self.turn(part, part.row, message, free)
        move = Move(part, part, message, read, turn=turn, runs=runs)
        move.is_idle = is_idle(part.row, turn) and not isinstance(message, DeadlinePassed)
        after = Part(
            part.book,
            part.member,
            turn.row,
            turn.deadline_s if turn.resets_deadline else part.deadline_s,
            ledger_after(self.subject, move),
            deeds_after(self.subject, move),
            part.mishaps,
            part.votes | {type(event) for event in turn.published if event.is_optional},
            move.keys,
            part.heard_of | {type(message)} if isinstance(message, Fact) else part.heard_of,
            part.said | {event.step for event in turn.published},
        )
        move.is_early = isinstance(message, Signal) and not (
            move.is_idle or turn.effects or after.deeds.owed is not part.deeds.owed
        )
        move.is_mishap = self._is_mishap(move, after)
        after.mishaps += move.is_mishap
        move.after = self._one_of_its_kind(after)
        move.fault = self._fault(move)
        for event in turn.published:
            for reader, book in enumerate(self.subject.books):
                if book.reads(type(event), event.saga_driver):
                    move.sends |= 1 << self._bit(reader, event)
        return move

    def _is_decided(self, owner: Part) -> bool:
        """Or it has asked the pivot's service to decide."""
        return owner.row.state.status is not Status.PENDING or bool(owner.deeds.causes)

    def _is_mishap(self, move: Move, after: Part) -> bool:
        """What is rare, or could happen again and again: these are counted, and bounded."""
        part, message, course = move.before, move.message, self.subject.course
        if part.book is self.subject.books[0]:
            is_waiting = self._is_decided(part) or is_reminder(message)
            return isinstance(message, DeadlinePassed | Retry) and is_waiting
        refused = (run.handler.gives for run in move.runs if reason_of(run.result) is not None)
        if any(map(course.must_succeed, refused)):
            return True
        if (call := part.row.call) and isinstance(message, Answer):
            if reason_of(message.outcome) is None:
                is_escalated = after.row.state.escalation and not part.row.state.escalation
                return bool(is_escalated) and message.outcome != call.outcomes[0]
            is_repeat = type(call) is part.ledger.owed or type(call) in part.ledger.done
            return is_repeat or call.role in (Role.UNDO, Role.IRREVERSIBLE)
        if isinstance(message, Signal):
            is_refused = reason_of(message.outcome) is not None and not move.is_idle
            return is_refused and any(step.name == message.step for step in course.after_pivot)
        if isinstance(message, DeadlinePassed):
            return not part.row.state.escalation and after.deeds.refusals == part.deeds.refusals
        asks = any(isinstance(fact, VerdictRequest) for fact in move.published)
        return isinstance(message, Resolution) and asks and (part.deeds.has_asked or part.is_guest)

    def _fault(self, move: Move) -> Fault:
        message, call = move.message, move.before.row.call
        if isinstance(message, Answer | Signal):
            if isinstance(message, Signal) and reason_of(message.outcome) is None:
                return Fault.NONE
            if call and message.outcome == call.outcomes[0]:
                return Fault.NONE
            return Fault.OTHER if move.is_mishap else Fault.REFUSAL
        # For a guest, waiting for a timer or for a person may be the normal course.
        is_normal = move.before.is_guest or isinstance(message, Fact)
        is_normal = is_normal or message in self.subject.checks.awaited_requests
        return Fault.NONE if is_normal else Fault.OTHER

    def _one_of_its_kind(self, part: Part) -> Part:
        part.contents = self.contents(part.book, part.row)
        present = part.contents, part.deadline_s, part.ledger, part.deeds, part.votes
        part.present = self._presents.setdefault(present, len(self._presents))
        # Its other steps are left out: they only stop duplicates, which must have no effect anyway.
        known = self._parts.setdefault((part.present, part.repeats, part.mishaps), part)
        if known is part and part.member:
            course, call = self.subject.course, part.row.call
            part.standing = course.standing(part.deeds.done)
            part.to_undo = course.to_undo(part.standing)
            part.trying = self.subject.cast.fact_of[type(call)] if call else None
        return known

    def contents(self, book: Rulebook[Any], row: Row[Any]) -> tuple[object, ...]:
        """All that a rule or a provider can tell two rows apart by."""
        state, call = dict(vars(row.state)), row.call
        if book is self.subject.books[0]:
            # It keeps most facts only to show them, and no rule looks at the order of the undos.
            state["facts"] = sorted(self._steering.intersection(state["facts"] or ()))
            state["history"] = sorted(state["history"] or ())
            if why := state["unwinding"]:
                state["unwinding"] = why.failed_step, why.reason, sorted(why.undone)
            if state["unwinding"] or not row.state.is_open:
                del state["facts"]
        elif isinstance(row.state, PlanRow) and row.state.facts:
            state["facts"] = sorted(row.state.facts.items())
        stored_call = (type(call), _whole(vars(call) | {"wait_s": 0})) if call else None
        return book, _whole(state), stored_call

    def _bit(self, reader: int, event: Fact) -> int:
        key = reader, type(event), event.model_dump_json()
        if key not in self._bits:
            self._bits[key] = len(self.deliveries)
            self.deliveries.append((reader, event))
        return self._bits[key]


def _no_turn(part: Part) -> Turn:
    return Turn(part.row, (), None, {}, resets_deadline=False, deadline_s=None)


def _whole(fields: dict[str, object]) -> bytes:
    """Unlike `repr`, this hides no address or secret, so any difference tells two parts apart."""
    return to_json(fields, fallback=repr, bytes_mode="hex")
