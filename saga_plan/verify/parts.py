"""One service's part in one order, and every move that it can make.

Each part and each move is worked out once, and is a small number from then on. That is what lets
the search go through millions of moves in Python.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from events import Event, OrderApproved, OrderCreated
from order_svc.state import Cancel, Place
from saga_plan.declared import Books
from saga_runtime.batch import Row
from saga_runtime.decision import Call, DeadlinePassed, Refusal, Role
from saga_runtime.errors import describe
from saga_runtime.resolutions import Abandon, Retry
from saga_runtime.rulebook import Rulebook
from saga_testing.turn import Answer, Turn, take_turn


class Ledger(NamedTuple):
    """What has really happened outside, whatever the service's own state says."""

    standing: frozenset[type[Call]] = frozenset()  # done, or perhaps done, and not ended since
    done: frozenset[type[Call]] = frozenset()
    held: int = 0  # units of its counters
    used: int = 0


@dataclass(eq=False)
class Part:
    number: int
    book: Rulebook[Any]
    row: Row[Any]
    has_deadline: bool = False
    ledger: Ledger = field(default_factory=Ledger)
    heard: frozenset[int] = frozenset()  # the deliveries that it has had
    mishaps: int = 0
    has_approved: bool = False
    own_moves: "list[Move] | None" = None
    deliveries: "dict[int, list[Move]]" = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Move:
    before: Part
    after: Part
    message: object
    available: int | None = None  # what its counters had free, if the rule looked
    turn: Turn | None = None
    sends: int = 0  # a bit for each delivery that it causes
    is_mishap: bool = False
    is_idle: bool = False  # an event that changes nothing
    flaw: str | None = None


class Parts:
    def __init__(self, books: Books, order: OrderCreated) -> None:
        self.books = books
        self.deliveries: list[tuple[int, Event]] = []  # (index of the reader, event), by bit
        self._order = order
        self._parts: dict[object, Part] = {}
        self._bits: dict[tuple[int, type, str], int] = {}
        self._calm: dict[Part, Move] = {}

    def fresh(self, book: Rulebook[Any]) -> Part:
        return self._one_of_its_kind(Part(0, book, Row(book.state(order_id=self._order.order_id))))

    def placing(self, order_service: Part) -> Move:
        return self._move(order_service, Place(self._order, fingerprint=""))

    def on_delivery(self, part: Part, bit: int) -> list[Move]:
        """With a unit free first, and then with none, if the rule reads counters."""
        if (moves := part.deliveries.get(bit)) is None:
            event = self.deliveries[bit][1]
            levels = (1, 0) if part.book.rules[type(event)].reads else (None,)
            moves = part.deliveries[bit] = [self._move(part, event, level, bit) for level in levels]
        return moves

    def own_moves(self, part: Part) -> list[Move]:
        """What can happen to it with no event: an answer, a deadline, a customer, an operator."""
        if part.own_moves is None:
            moves = [self._move(part, message) for message in self._messages(part)]
            part.own_moves = [m for m in moves if m.after is not part or m.sends or m.flaw]
        return part.own_moves

    def calm_move(self, part: Part) -> Move:
        """Its open call succeeds, or else its deadline passes, however many have before."""
        if part not in self._calm:
            call = part.row.call
            self._calm[part] = self._move(
                part, Answer(call.outcomes[0]) if call else DeadlinePassed()
            )
        return self._calm[part]

    def _messages(self, part: Part) -> list[object]:
        messages: list[object] = []
        if call := part.row.call:
            messages += map(Answer, call.outcomes)
        if part.has_deadline:
            messages.append(DeadlinePassed())
        requests = [Cancel(), *([Retry(), Abandon()] if part.row.state.escalation else [])]
        return messages + [request for request in requests if type(request) in part.book.rules]

    def _move(
        self, part: Part, message: object, level: int | None = None, bit: int | None = None
    ) -> Move:
        book, call = part.book, part.row.call
        available = {} if level is None else dict.fromkeys(book.counters_for(message), level)
        try:
            turn = take_turn(book, part.row, message, available)
        except Exception as error:
            return Move(part, part, message, level, flaw=f"a rule raised {describe(error)}")
        outcome = message.outcome if isinstance(message, Answer) else None
        is_mishap = _is_mishap(part, message)
        after = Part(
            0,
            book,
            turn.row,
            turn.deadline_s is not None if turn.resets_deadline else part.has_deadline,
            _entered(part.ledger, call, outcome, turn),
            part.heard if bit is None else part.heard | {bit},
            part.mishaps + is_mishap,
            part.has_approved or any(isinstance(e, OrderApproved) for e in turn.published),
        )
        move = Move(part, self._one_of_its_kind(after), message, level, turn)
        move.is_mishap = is_mishap
        move.is_idle = (
            isinstance(message, Event) and not message.wants_answer and is_idle(part.row, turn)
        )
        for event in turn.published:
            for reader in (n for n, each in enumerate(self.books) if type(event) in each.rules):
                move.sends |= 1 << self._bit(reader, event)
        move.flaw = _flaw(move, turn)
        return move

    def _one_of_its_kind(self, part: Part) -> Part:
        row = part.row
        # Fields that are hidden from logs still tell two states apart.
        state = tuple(map(repr, vars(row.state).values()))
        history = frozenset(row.steps), part.heard, part.ledger, part.mishaps, part.has_approved
        key = part.book, state, row.call, part.has_deadline, history
        part.number = len(self._parts)
        return self._parts.setdefault(key, part)

    def _bit(self, reader: int, event: Event) -> int:
        key = reader, type(event), event.model_dump_json()
        if key not in self._bits:
            self._bits[key] = len(self.deliveries)
            self.deliveries.append((reader, event))
        return self._bits[key]


def is_idle(before: Row[Any], turn: Turn) -> bool:
    effects = turn.effects or turn.counters or turn.deadline_s
    return not effects and turn.row.state == before.state


def _is_mishap(part: Part, message: object) -> bool:
    """What could otherwise happen again and again: these are counted, and bounded."""
    if isinstance(message, Answer):
        role = part.row.call.role if part.row.call else None
        return isinstance(message.outcome, Refusal) and role in (Role.UNDO, Role.IRREVERSIBLE)
    if part.book.service == "order":
        return isinstance(message, DeadlinePassed | Retry) and part.row.state.status != "PENDING"
    return isinstance(message, DeadlinePassed) and not part.row.state.escalation


def _entered(ledger: Ledger, call: Call | None, outcome: object, turn: Turn) -> Ledger:
    standing, done = ledger.standing, ledger.done
    if call and outcome is not None:
        kind = type(call)
        if outcome == call.outcomes[0]:
            standing, done = (standing | {kind}) - {call.ends}, done | {kind}
        elif isinstance(outcome, Refusal):
            standing -= {kind} - done
        elif call.role is Role.HOLD:  # not final, so the provider may be holding it
            standing |= {kind}
    held = ledger.held + sum(held for held, _ in turn.counters.values())
    used = ledger.used - sum(total for _, total in turn.counters.values())
    return Ledger(standing, done, held, used)


def _flaw(move: Move, turn: Turn) -> str | None:
    book, message, before, after = move.before.book, move.message, move.before, move.after
    rule = book.rules[type(message.outcome if isinstance(message, Answer) else message)]
    for effect in turn.effects:
        if type(effect) not in rule.effects:
            return f"{rule.decide.__name__} does not declare {type(effect).__name__}"
    if (
        turn.called
        and turn.called.role is not Role.OTHER
        and type(turn.called) in after.ledger.done
    ):
        return f"{type(turn.called).__name__} is called again, after it has succeeded"
    if after.ledger.held < 0 or after.ledger.used < 0:
        return "it gives back units that it never took"
    if (taken := after.ledger.held - before.ledger.held) > (move.available or 0):
        return f"it takes {taken} with {move.available or 0} available"
    return None
