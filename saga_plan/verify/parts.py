"""One service's part in one saga, and every move that it can make.

Each part and each move is worked out once, and is compared by identity from then on. That is what
lets the search go through millions of moves in Python.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

from pydantic_core import to_json

from saga_plan.verify.ledger import Keys, Ledger, keys_after
from saga_plan.verify.subject import Subject
from saga_runtime.decision import Available, Call, DeadlinePassed, Refusal, Role
from saga_runtime.engine.batch import Row
from saga_runtime.errors import describe
from saga_runtime.facts import Fact
from saga_runtime.resolutions import Abandon, MarkDone, Resolution, Retry
from saga_runtime.rulebook import Rulebook
from saga_testing.turn import Answer, Turn, take_turn

PLENTY = 10**12  # units of a counter


class Fault(IntEnum):
    """What has to go wrong for a move to happen."""

    NONE = 0
    REFUSAL = 1  # any answer of a provider's but success, or a counter that is running out
    OTHER = 2


@dataclass(eq=False)
class Part:
    book: Rulebook[Any]
    row: Row[Any]
    is_guest: bool
    has_deadline: bool = False
    ledger: Ledger = field(default_factory=Ledger)
    heard: frozenset[int] = frozenset()  # the deliveries that it has had
    mishaps: int = 0
    votes: frozenset[type[Fact]] = frozenset()  # the approval or veto that it has published
    # From the first history that led here. Telling such histories apart would multiply the states.
    keys: Keys = field(default_factory=dict)
    present: int = 0  # the same for parts that differ only in their history
    own_moves: "list[Move] | None" = None
    deliveries: "dict[int, list[Move]]" = field(default_factory=dict)

    @cached_property
    def holds(self) -> str:
        """What it must yet use or give back, in words."""
        calls = sorted(call.__name__ for call in self.ledger.standing if call.role is Role.HOLD)
        return ", ".join(calls + (["its units"] if self.ledger.held else []))

    @cached_property
    def tried(self) -> set[type[Call]]:
        """The calls that have succeeded, or may yet."""
        return {*self.ledger.done, *([type(self.row.call)] if self.row.call else [])}

    @cached_property
    def repeats(self) -> frozenset[str]:
        """The steps of repeated events, which are never pruned from the step log."""
        return frozenset(step for step in self.row.steps if "#" in step)

    @cached_property
    def contents(self) -> tuple[object, ...]:
        """All that a rule or a provider can see of it."""
        state, call = self.row.state, self.row.call
        stored_call = (type(call), _whole(vars(call) | {"wait_s": 0})) if call else None
        return self.book, _whole(vars(state)), stored_call


@dataclass(eq=False, slots=True)
class Move:
    before: Part
    after: Part
    message: object
    available: Available  # what its counters had free, if the rule looked
    fault: Fault = Fault.NONE
    turn: Turn | None = None
    error: str | None = None  # in place of a turn
    sends: int = 0  # a bit for each delivery that it causes
    is_mishap: bool = False
    is_idle: bool = False  # an event that changes nothing

    @property
    def trigger(self) -> type:
        return type(self.message.outcome if isinstance(self.message, Answer) else self.message)

    @property
    def keys(self) -> Keys:
        """Those that the provider has answered for good, once this move is made."""
        if (call := self.before.row.call) and isinstance(self.message, Answer):
            return keys_after(self.before.keys, call, self.message.outcome)
        return self.before.keys

    @property
    def effects(self) -> tuple[object, ...]:
        return self.turn.effects if self.turn else ()


class Parts:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.deliveries: list[tuple[int, Fact]] = []  # (index of the reader, event), by bit
        self._parts: dict[object, Part] = {}
        self._presents: dict[object, int] = {}
        self._bits: dict[tuple[int, type, str], int] = {}
        self.fresh = tuple(
            self._one_of_its_kind(
                Part(book, Row(book.blank(subject.opening.order_id)), index >= subject.members)
            )
            for index, book in enumerate(subject.books)
        )
        [self.opening, *_] = self._moves(self.fresh[0], subject.opening_request)

    def on_delivery(self, part: Part, bit: int) -> list[Move]:
        if (moves := part.deliveries.get(bit)) is None:
            moves = part.deliveries[bit] = self._moves(part, self.deliveries[bit][1], bit)
        return moves

    def own_moves(self, part: Part) -> list[Move]:
        """What can happen to it with no event: an answer, a deadline, a client, an operator.

        The first is what happens if all goes well: its call succeeds, or else its deadline passes.
        """
        if part.own_moves is None:
            messages = self._messages(part)
            part.own_moves = [move for each in messages for move in self._moves(part, each)]
        return part.own_moves

    def _messages(self, part: Part) -> list[object]:
        book, subject = part.book, self.subject
        messages: list[object] = [*map(Answer, part.row.call.outcomes)] if part.row.call else []
        if part.has_deadline:
            messages.append(DeadlinePassed())
        requests = [*subject.cancellations()]
        if part.row.state.escalation:
            requests += [Retry(), MarkDone(), Abandon(), *subject.corrections(book)]
        for kind in book.rules:
            requests += kind.examples(subject.opening) if hasattr(kind, "examples") else ()
        return messages + [request for request in requests if type(request) in book.rules]

    def _moves(self, part: Part, message: object, bit: int | None = None) -> list[Move]:
        """If the rule reads counters: with plenty, with just enough, and with each one short."""
        try:
            read = part.book.counters_for(message.outcome if type(message) is Answer else message)
            enough = {counter: self.subject.units_needed(counter) for counter in read}
            moves = [self._move(part, message, dict.fromkeys(enough, PLENTY), bit)]
            short = [enough | {counter: count - 1} for counter, count in enough.items()]
            for available in (enough, *short) if enough else ():
                moves.append(move := self._move(part, message, available, bit))
                move.fault = max(move.fault, Fault.REFUSAL)
        except Exception as error:
            return [Move(part, part, message, {}, error=describe(error))]
        return moves

    def _move(self, part: Part, message: object, available: Available, bit: int | None) -> Move:
        turn = take_turn(part.book, part.row, message, available)
        is_mishap = self._is_mishap(part, message, turn)
        votes = {type(event) for event in turn.published}
        after = Part(
            part.book,
            turn.row,
            part.is_guest,
            turn.deadline_s is not None if turn.resets_deadline else part.has_deadline,
            self._ledger_after(part, message, turn),
            part.heard if bit is None else part.heard | {bit},
            part.mishaps + is_mishap,
            part.votes | votes & {self.subject.approval, self.subject.veto},
        )
        move = Move(part, after, message, available, turn=turn, is_mishap=is_mishap)
        after.keys = move.keys
        move.after = self._one_of_its_kind(after)
        move.fault = self._fault(move)
        move.is_idle = (
            isinstance(message, Fact) and not message.wants_answer and is_idle(part.row, turn)
        )
        for event in turn.published:
            for reader, book in enumerate(self.subject.books):
                if type(event) in book.rules:
                    move.sends |= 1 << self._bit(reader, event)
        return move

    def _ledger_after(self, part: Part, message: object, turn: Turn) -> Ledger:
        ledger, call = part.ledger.adjusted(turn.counters), part.row.call
        if call and isinstance(message, Answer):
            return ledger.answered(call, self.subject.terms(call, part.row.state), message.outcome)
        if not isinstance(message, Resolution) or is_idle(part.row, turn):
            return ledger
        if message in self.subject.corrections(part.book):
            ledger = ledger._replace(corrections=ledger.corrections | {message})
        return ledger.done_by_hand() if isinstance(message, MarkDone) else ledger

    def _is_mishap(self, part: Part, message: object, turn: Turn) -> bool:
        """What is rare, or could happen again and again: these are counted, and bounded."""
        if (call := part.row.call) and isinstance(message, Answer):
            if not isinstance(message.outcome, Refusal):
                return bool(turn.row.state.escalation and not part.row.state.escalation)
            is_repeat = type(call) is part.ledger.owed or type(call) in part.ledger.done
            return is_repeat or call.role in (Role.UNDO, Role.IRREVERSIBLE)
        if part.book is self.subject.books[0]:
            is_decided = self.subject.verdict(part.row.state) is not None
            return isinstance(message, DeadlinePassed | Retry) and is_decided
        return isinstance(message, DeadlinePassed) and not part.row.state.escalation

    def _fault(self, move: Move) -> Fault:
        if (call := move.before.row.call) and isinstance(move.message, Answer):
            if move.message.outcome == call.outcomes[0]:
                return Fault.NONE
            return Fault.OTHER if move.is_mishap else Fault.REFUSAL
        if move.message in self.subject.cancellations():
            return Fault.OTHER
        # For a guest, waiting for a timer or for a person may be the normal course.
        is_normal = move.before.is_guest or isinstance(move.message, Fact)
        return Fault.NONE if is_normal else Fault.OTHER

    def _one_of_its_kind(self, part: Part) -> Part:
        present = part.contents, part.has_deadline, part.ledger, part.votes
        part.present = self._presents.setdefault(present, len(self._presents))
        # Its other steps are left out: they only stop duplicates, which must have no effect anyway.
        return self._parts.setdefault((part.present, part.repeats, part.heard, part.mishaps), part)

    def _bit(self, reader: int, event: Fact) -> int:
        key = reader, type(event), event.model_dump_json()
        if key not in self._bits:
            self._bits[key] = len(self.deliveries)
            self.deliveries.append((reader, event))
        return self._bits[key]


def is_idle(before: Row[Any], turn: Turn) -> bool:
    effects = turn.effects or turn.counters or turn.deadline_s
    return not effects and turn.row.state == before.state


def _whole(fields: dict[str, object]) -> bytes:
    """Unlike `repr`, this hides no address or secret, so any difference tells two parts apart."""
    return to_json(fields, fallback=repr, bytes_mode="hex")
