"""A breadth-first search of one order's states, so the first flaw found has the shortest path.

A state is each service's part, and the set of deliveries still under way. Any of those may come
next, which covers every interleaving and reordering. A call may stay unanswered for any number of
moves, which is what an unknown outcome looks like to a rule.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from events import Event, OrderCreated
from saga_plan.declared import Books
from saga_plan.verify import guarantees
from saga_plan.verify.parts import Move, Part, Parts, is_idle
from saga_runtime.settings import SERVICES
from saga_testing.turn import take_turn

_mishaps_of = attrgetter("mishaps")
_MAX_CALM_MOVES = 200
_MAX_CALM_REPEATS = 3

# The parts, in the order of the rulebooks, and a bit for each delivery under way.
State = tuple[tuple[Part, ...], int]


class Loss(NamedTuple):
    reader: str
    event: Event


@dataclass
class BreachError(Exception):
    what: str
    path: list[Move | Loss]
    orders: list[str] | None = None  # whose step each is, where there are two


class TooManyStatesError(Exception):
    pass


class Search:
    def __init__(self, books: Books, order: OrderCreated, max_states: int) -> None:
        self.parts = Parts(books, order)
        self.came_from: dict[State, tuple[State, Move] | None] = {}
        self.moves: set[Move] = set()
        self._approvers = set(order.approvers)
        self._guests = set(range(len(SERVICES), len(books)))
        self._max_states = max_states
        self._can_end: set[State] = set()
        self._are_sound: set[tuple[Part, ...]] = set()
        self._replayed: set[Part] = set()
        self._bits_of: dict[int, tuple[int, ...]] = {}

    @property
    def states(self) -> int:
        return len(self.came_from.keys() | self._can_end)

    def run(self) -> None:
        """Raises `BreachError` at the first guarantee that does not hold."""
        empty: State = (tuple(map(self.parts.fresh, self.parts.books)), 0)
        self.came_from[empty] = None
        frontier = deque[State]()
        self._visit(empty, 0, self.parts.placing(empty[0][0]), 0, frontier)
        while frontier:
            state = frontier.popleft()
            for index, move, used in self._next_moves(state):
                self._visit(state, index, move, used, frontier)
        for state in list(self.came_from)[1:]:
            self._require_an_end(state, None)
            for bit in () if _has_had_mishap(state) else self._bits(state[1]):
                self._require_an_end(state, bit)

    def _next_moves(self, state: State) -> list[tuple[int, Move, int]]:
        parts, under_way = state
        had_mishap = _has_had_mishap(state)
        # Their turns are shuffled in the runs with no mishap, which keeps these runs few.
        prompt = self._guests if had_mishap else set()
        if had_mishap and parts[0].row.state.status != "PENDING":
            prompt = prompt | {0}
        found = []
        for bit in self._bits(under_way):
            reader = self.parts.deliveries[bit][0]
            moves = self.parts.on_delivery(parts[reader], bit)
            # An event that does nothing now need not be tried later too: `_check_replay` does that.
            if (moves[0].is_idle and moves[-1].is_idle) or reader in prompt:
                return [(reader, move, 1 << bit) for move in moves]
            found += [(reader, move, 1 << bit) for move in moves]
        for index, part in enumerate(parts):
            if index in prompt and part.row.call:
                return [(index, self.parts.calm_move(part), 0)]
            moves = self.parts.own_moves(part)
            found += [(index, move, 0) for move in moves if not (had_mishap and move.is_mishap)]
        return found

    def _visit(
        self, state: State, index: int, move: Move, used: int, frontier: deque[State]
    ) -> None:
        if move not in self.moves:
            self.moves.add(move)
            if flaw := guarantees.check_move(move) or self._check_replay(move.after):
                raise BreachError(flaw, [*self._path(state), move])
        following = _after(state, index, move, used)
        if following not in self.came_from:
            self.came_from[following] = state, move
            if following[0] not in self._are_sound:
                self._check(following[0], partial(self._path, following))
            if len(self.came_from) > self._max_states:
                raise TooManyStatesError
            frontier.append(following)

    def _require_an_end(self, start: State, lost: int | None) -> None:
        """With no further fault, the saga ends from here: also if one delivery is lost."""
        state = start if lost is None else (start[0], start[1] & ~(1 << lost))
        passed: list[State] = []
        moves: list[Move | Loss] = []

        def path() -> list[Move | Loss]:
            losses = [] if lost is None else [self.parts.deliveries[lost]]
            named = [Loss(self.parts.books[reader].service, event) for reader, event in losses]
            return [*self._path(start), *named, *moves]

        while state not in self._can_end:
            passed.append(state)
            if not (step := self._calm_step(state)):
                if flaw := guarantees.check_rest(state[0]):
                    raise BreachError(flaw, path())
                break
            moves.append(step[1])
            state = _after(state, *step)
            if flaw := guarantees.check_move(step[1]):
                raise BreachError(flaw, path())
            if state[0] not in self._are_sound:
                self._check(state[0], path)
            if state[0][0].mishaps > start[0][0].mishaps + _MAX_CALM_REPEATS:
                raise BreachError("the saga never ends: it goes on like this for ever", path())
            if len(moves) > _MAX_CALM_MOVES:
                raise BreachError("the services keep each other busy for ever", path())
        self._can_end.update(passed)

    def _calm_step(self, state: State) -> tuple[int, Move, int] | None:
        """Events arrive and calls succeed. Deadlines pass only when nothing else is left."""
        parts, under_way = state
        for bit in self._bits(under_way):
            reader = self.parts.deliveries[bit][0]
            return reader, self.parts.on_delivery(parts[reader], bit)[0], 1 << bit
        waiting = [n for n, part in enumerate(parts) if part.row.call]
        waiting = waiting or [n for n, part in enumerate(parts) if part.has_deadline][::-1]
        return (waiting[0], self.parts.calm_move(parts[waiting[0]]), 0) if waiting else None

    def _check(self, parts: tuple[Part, ...], path: Callable[[], list[Move | Loss]]) -> None:
        approved = {part.book.service for part in parts if part.has_approved}
        if flaw := guarantees.check_state(parts, not self._approvers <= approved):
            raise BreachError(flaw, path())
        self._are_sound.add(parts)

    def _check_replay(self, part: Part) -> str | None:
        """Any event that a service has had may come again, even once its step has been pruned."""
        if part in self._replayed:
            return None
        self._replayed.add(part)
        events = [self.parts.deliveries[bit][1] for bit in sorted(part.heard)]
        kept = part.row.steps & {event.step for event in events if event.wants_answer}
        pruned = replace(part.row, steps=kept)
        for event in events:
            available = dict.fromkeys(part.book.counters_for(event), 1)
            if not is_idle(pruned, take_turn(part.book, pruned, event, available)):
                return (
                    f"a duplicate of {event.step} would now have an effect in {part.book.service}"
                )
        return None

    def _bits(self, under_way: int) -> tuple[int, ...]:
        if (bits := self._bits_of.get(under_way)) is None:
            bits = tuple(bit for bit in range(under_way.bit_length()) if under_way >> bit & 1)
            self._bits_of[under_way] = bits
        return bits

    def _path(self, state: State) -> list[Move | Loss]:
        path: list[Move | Loss] = []
        while step := self.came_from[state]:
            state, move = step
            path.append(move)
        return path[::-1]


def _has_had_mishap(state: State) -> bool:
    return any(map(_mishaps_of, state[0]))


def _after(state: State, index: int, move: Move, used: int) -> State:
    parts, under_way = state
    return (*parts[:index], move.after, *parts[index + 1 :]), under_way & ~used | move.sends
