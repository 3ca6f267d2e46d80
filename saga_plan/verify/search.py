"""A breadth-first search of one saga's states, so the first flaw found has the shortest path.

A state is each service's part, and the set of deliveries still under way. Any of those may come
next, which covers every interleaving and reordering. A call may stay unanswered for any number of
moves, which is what an unknown outcome looks like to a rule.
"""

from collections import deque
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from saga_plan.verify import guarantees
from saga_plan.verify.checker import Checker
from saga_plan.verify.parts import Fault, Move, Part, Parts
from saga_plan.verify.trail import BreachError, Loss
from saga_runtime.decision import DeadlinePassed, Refusal
from saga_runtime.errors import UserError
from saga_runtime.resolutions import Resolution

_mishaps_of = attrgetter("mishaps")
_MAX_STATES = 5_000_000
_MAX_CALM_MOVES = 200
_MAX_CALM_REPEATS = 3
_MAX_SETBACKS = 50

# The parts, in the order of the rulebooks, and a bit for each delivery under way.
State = tuple[tuple[Part, ...], int]
# Whose move it is, the move, and the bit of the delivery that it uses up, if any.
Step = tuple[int, Move, int]


class Bounds(NamedTuple):
    worst: Fault
    mishaps: int
    reorders: bool = True  # if not, each event arrives before anything else happens


class Search:
    """Each method raises `BreachError` at the first guarantee that does not hold."""

    def __init__(self, parts: Parts, checker: Checker, bounds: Bounds) -> None:
        self._parts = parts
        self._subject = parts.subject
        self._checker = checker
        self._bounds = bounds
        self._came_from: dict[State, tuple[State, Move]] = {}
        self._can_end: set[State] = set()
        self._delivery_steps = cache(self._find_delivery_steps)
        self._own_steps = cache(self._find_own_steps)

    @property
    def states(self) -> int:
        return len(self._can_end or self._came_from)

    @property
    def completes(self) -> bool:
        return any(self._subject.is_completed(parts[0].row.state) for parts, _ in self._came_from)

    def explore(self) -> None:
        frontier = deque([self._visit((self._parts.fresh, 0), (0, self._parts.opening, 0))])
        while frontier:
            state = frontier.popleft()
            if not state[1]:
                self._check_lull(state)
            for step in self._next_steps(state):
                following = _after(state, step)
                if following not in self._came_from:
                    frontier.append(following)
                elif step[1] in self._checker.moves:
                    continue
                self._enter(state, step[1], following)
            if len(self._came_from) > _MAX_STATES:
                raise UserError(
                    f"there are over {_MAX_STATES:,} states: does a rule count or collect"
                    " without end?"
                )

    def wear_down(self) -> None:
        """Reaches the escalations that take more mishaps than the bounds allow."""
        seen: set[Part] = set()
        for state in list(self._came_from):
            for index, part in enumerate(state[0]):
                if part not in seen and not _mishaps(state):
                    seen.add(part)
                    self._keep_failing(state, index, (DeadlinePassed,))
                    self._keep_failing(state, index, (Refusal, DeadlinePassed))

    def require_endings(self) -> None:
        for state in self._came_from:
            if state not in self._can_end:
                self._require_an_end(state, None)
            for bit in () if _mishaps(state) else _bits(state[1]):
                self._require_an_end(state, bit)

    def _next_steps(self, state: State) -> list[Step]:
        parts, under_way = state
        worst, max_mishaps, reorders = self._bounds
        mishaps = _mishaps(state)
        # Their turns are shuffled in the runs with no mishap, which keeps these runs few.
        are_guests_prompt = mishaps and reorders and worst is Fault.OTHER
        is_first_prompt = are_guests_prompt and self._subject.verdict(parts[0].row.state)
        steps: list[Step] = []
        for bit in _bits(under_way):
            reader = self._parts.deliveries[bit][0]
            part = parts[reader]
            its_steps, is_idle = self._delivery_steps(reader, part, bit)
            is_prompt = are_guests_prompt if part.is_guest else is_first_prompt and not reader
            # An event that does nothing now need not be tried later too: the checker replays it.
            if is_idle or is_prompt or not reorders:
                return its_steps
            steps += its_steps
        for index, part in enumerate(parts):
            if are_guests_prompt and part.is_guest and part.row.call:
                return [(index, self._parts.own_moves(part)[0], 0)]
            steps += self._own_steps(index, part, mishaps < max_mishaps)
        return steps

    def _find_delivery_steps(self, reader: int, part: Part, bit: int) -> tuple[list[Step], bool]:
        moves = self._parts.on_delivery(part, bit)
        steps = [(reader, move, 1 << bit) for move in moves if move.fault <= self._bounds.worst]
        return steps, all(move.is_idle for move in moves)

    def _find_own_steps(self, index: int, part: Part, allows_mishap: bool) -> list[Step]:
        return [
            (index, move, 0)
            for move in self._parts.own_moves(part)
            if move.fault <= self._bounds.worst and (allows_mishap or not move.is_mishap)
        ]

    def _visit(self, state: State, step: Step) -> State:
        self._enter(state, step[1], following := _after(state, step))
        return following

    def _enter(self, state: State, move: Move, following: State) -> None:
        if flaw := self._checker.check(move, following[0]):
            raise BreachError(flaw, [*self._path(state), move])
        self._came_from.setdefault(following, (state, move))

    def _check_lull(self, state: State) -> None:
        for part in state[0]:
            for move in self._parts.own_moves(part):
                if move.fault is Fault.NONE and (move.after is not part or move.error):
                    return
        if flaw := guarantees.check_lull(self._subject, state[0], self._bounds.worst):
            raise BreachError(flaw, self._path(state))

    def _keep_failing(self, state: State, index: int, setbacks: tuple[type, ...]) -> None:
        """One service meets setback after setback until it escalates. Then an operator acts."""
        for _ in range(_MAX_SETBACKS):
            part = state[0][index]
            moves = self._parts.own_moves(part)
            if part.row.state.escalation:
                for move in (move for move in moves if isinstance(move.message, Resolution)):
                    self._visit(state, (index, move, 0))
                return
            if not (setback := next((m for m in moves if issubclass(m.trigger, setbacks)), None)):
                return
            state = self._visit(state, (index, setback, 0))
        if not part.is_guest:
            flaw = f"{part.book.service} goes on trying, and never tells an operator"
            raise BreachError(flaw, self._path(state))

    def _require_an_end(self, start: State, lost: int | None) -> None:
        """With no further fault, the saga ends from here: also if one delivery is lost."""
        state = start if lost is None else (start[0], start[1] & ~(1 << lost))
        passed: list[State] = []
        moves: list[Move] = []
        flaw = None
        while not flaw and state not in self._can_end:
            passed.append(state)
            if not (step := self._calm_step(state)):
                flaw = guarantees.check_rest(self._subject, state[0])
                break
            moves.append(step[1])
            state = _after(state, step)
            flaw = self._checker.check(step[1], state[0])
            if not flaw and state[0][0].mishaps > start[0][0].mishaps + _MAX_CALM_REPEATS:
                flaw = "the saga never ends: it goes on like this for ever"
            if not flaw and len(moves) > _MAX_CALM_MOVES:
                flaw = "the services keep each other busy for ever"
        if flaw:
            losses = [] if lost is None else [self._parts.deliveries[lost]]
            named = [Loss(self._subject.books[reader].service, event) for reader, event in losses]
            raise BreachError(flaw, [*self._path(start), *named, *moves])
        self._can_end.update(passed)

    def _calm_step(self, state: State) -> Step | None:
        """Events arrive and calls succeed. Deadlines pass only when nothing else is left."""
        parts, under_way = state
        for bit in _bits(under_way):
            reader = self._parts.deliveries[bit][0]
            return reader, self._parts.on_delivery(parts[reader], bit)[0], 1 << bit
        waiting = [n for n, part in enumerate(parts) if part.row.call]
        waiting = waiting or [n for n, part in enumerate(parts) if part.has_deadline][::-1]
        return (waiting[0], self._parts.own_moves(parts[waiting[0]])[0], 0) if waiting else None

    def _path(self, state: State) -> list[Move]:
        path: list[Move] = []
        while step := self._came_from.get(state):
            state, move = step
            path.append(move)
        return path[::-1]


@cache
def _bits(under_way: int) -> tuple[int, ...]:
    return tuple(bit for bit in range(under_way.bit_length()) if under_way >> bit & 1)


def _mishaps(state: State) -> int:
    return sum(map(_mishaps_of, state[0]))


def _after(state: State, step: Step) -> State:
    index, move, used = step
    parts = list(state[0])
    parts[index] = move.after
    return tuple(parts), state[1] & ~used | move.sends
