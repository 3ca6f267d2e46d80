"""A breadth-first search of one saga's states, so the first flaw found has the shortest path.

Any delivery under way may come next, which covers every interleaving and reordering. A call may
stay unanswered for any number of moves, which is what an unknown outcome looks like to a rule.
That is so for the services that are slow in a search. The others act as soon as they can.
"""

from collections import deque
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from saga_plan.verify import guarantees
from saga_plan.verify.checker import Checker
from saga_plan.verify.deeds import reason_of
from saga_plan.verify.endings import Endings
from saga_plan.verify.moves import Fault, Move, Part, is_reminder
from saga_plan.verify.parts import Parts
from saga_plan.verify.states import State, Step, after, bits, mishaps_in
from saga_plan.verify.trail import BreachError
from saga_runtime.decision import DeadlinePassed
from saga_runtime.protocol.rows import Cancel, Saga, Signal, Status
from saga_runtime.resolutions import Resolution
from saga_testing.turn import Answer

_MAX_SETBACKS = 50
# A signal that may take longer is not waited out, as that takes hundreds of repeats.
_LONG_S, _FEW_SETBACKS = 4 * 60 * 60, 6


class Bounds(NamedTuple):
    worst: Fault
    mishaps: int
    reorders: bool = True  # if not, each event arrives before anything else happens


class Search:
    """Each method raises `BreachError` at the first guarantee that does not hold.

    `spend` is called for each state, and may raise to stop the search.
    """

    def __init__(
        self,
        parts: Parts,
        checker: Checker,
        bounds: Bounds,
        slow: tuple[int, ...],
        spend: Callable[[], None],
    ) -> None:
        self._parts = parts
        self._checker = checker
        self._bounds = bounds
        self._slow = slow
        self._spend = spend
        self._came_from: dict[State, tuple[State, Move]] = {}
        self._worn: set[State] = set()  # on the way to an escalation
        self._delivery_steps = cache(self._find_delivery_steps)
        self._own_steps = cache(self._find_own_steps)
        self._prompt_steps = cache(self._find_prompt_steps)

    @property
    def states(self) -> int:
        return len(self._came_from)

    @property
    def completes(self) -> bool:
        return any(parts[0].row.state.saga is Saga.COMPLETED for parts, _ in self._came_from)

    def explore(self) -> None:
        frontier = deque([self._visit((self._parts.fresh, 0), (0, self._parts.opening, 0))])
        while frontier:
            self._spend()
            state = frontier.popleft()
            if not state[1]:
                self._check_lull(state)
            for step in self._next_steps(state):
                following = after(state, step)
                if following not in self._came_from:
                    frontier.append(following)
                elif step[1] in self._checker.moves:
                    continue
                self._enter(state, step[1], following)

    def wear_down(self, seen: set[Part]) -> None:
        """Reaches the escalations that take more mishaps than the bounds allow."""
        for state in list(self._came_from):
            for index, part in enumerate(state[0]) if not state[1] else ():
                if part not in seen and not mishaps_in(state):
                    seen.add(part)
                    self._keep_failing(state, index, with_refusals=False)
                    self._keep_failing(state, index, with_refusals=True)

    def require_endings(self, endings: Endings) -> None:
        """Also if one delivery is lost."""
        for state in (state for state in self._came_from if state not in self._worn):
            self._spend()
            for lost in (None,) if mishaps_in(state) else (None, *bits(state[1])):
                if found := endings.flaw(state, lost):
                    raise BreachError(found[0], [*self._path(state), *found[1]])

    def _next_steps(self, state: State) -> list[Step]:
        parts, under_way = state
        worst, max_mishaps, reorders = self._bounds
        mishaps = mishaps_in(state)
        # Their turns are shuffled in the runs with no mishap, which keeps these runs few.
        are_guests_prompt = mishaps and reorders and worst is Fault.OTHER
        is_first_prompt = are_guests_prompt and parts[0].row.state.status is not Status.PENDING
        steps: list[Step] = []
        for bit in bits(under_way):
            reader = self._parts.deliveries[bit][0]
            part = parts[reader]
            its_steps, is_idle = self._delivery_steps(reader, part, bit)
            is_prompt = is_first_prompt and not reader if part.member else are_guests_prompt
            # An event that does nothing now need not be tried later too: the checker replays it.
            if is_idle or is_prompt or not reorders or reader not in self._slow:
                return its_steps
            steps += its_steps
        for index, part in enumerate(parts):
            if are_guests_prompt and part.is_guest and part.row.call:
                return [(index, self._parts.own_moves(part)[0], 0)]
            if index not in self._slow and (at_once := self._prompt_steps(index, part)):
                return at_once
            steps += self._own_steps(index, part, mishaps < max_mishaps)
        return steps

    def _find_delivery_steps(self, reader: int, part: Part, bit: int) -> tuple[list[Step], bool]:
        moves = self._parts.on_delivery(part, bit)
        steps = [(reader, move, 1 << bit) for move in moves if move.fault <= self._bounds.worst]
        is_idle = all(move.after is part and move.turn and not move.effects for move in moves)
        return steps, is_idle and not self._parts.deliveries[bit][1].wants_answer

    def _find_own_steps(self, index: int, part: Part, allows_mishap: bool) -> list[Step]:
        is_slow = index in self._slow
        allows_mishap = allows_mishap and (is_slow or not index or part.is_guest)
        return [
            (index, move, 0)
            for move in self._parts.own_moves(part)
            if move.fault <= self._bounds.worst
            and (allows_mishap or not move.is_mishap)
            and (is_slow or not move.is_early)
            and not (
                self._bounds.reorders and isinstance(move.message, Cancel)
            )  # a time-out is as good
        ]

    def _find_prompt_steps(self, index: int, part: Part) -> list[Step]:
        """The answers to its call, or the signals that it waits for."""
        return [
            (index, move, 0)
            for move in self._parts.own_moves(part)
            if isinstance(move.message, Answer if part.row.call else Signal)
            and move.fault <= self._bounds.worst
            and not (move.is_early or move.is_idle)
            and (move.fault is Fault.NONE or not move.is_mishap)
        ]

    def _visit(self, state: State, step: Step) -> State:
        self._enter(state, step[1], following := after(state, step))
        return following

    def _enter(self, state: State, move: Move, following: State) -> None:
        if flaw := self._checker.check(move, following[0]):
            raise BreachError(flaw, [*self._path(state), move])
        self._came_from.setdefault(following, (state, move))

    def _check_lull(self, state: State) -> None:
        for part in state[0]:
            for move in self._parts.own_moves(part):
                is_change = (move.after is not part or move.error) and not move.is_early
                if move.fault is Fault.NONE and is_change:
                    return
        if flaw := guarantees.check_lull(state[0], self._bounds.worst):
            raise BreachError(flaw, self._path(state))

    def _keep_failing(self, state: State, index: int, with_refusals: bool) -> None:
        """One service meets setback after setback until it escalates. Then an operator acts."""
        signals_s, waited_s = self._signals_awaited_s(state) if not index else 0, 0.0
        for _ in range(_MAX_SETBACKS if signals_s < _LONG_S else _FEW_SETBACKS):
            part = state[0][index]
            moves = self._parts.own_moves(part)
            if part.row.state.escalation:
                if waited_s < signals_s:
                    flaw = f"{part.service} calls an operator while a signal may still come"
                    raise BreachError(flaw, self._path(state))
                for move in (move for move in moves if isinstance(move.message, Resolution)):
                    self._visit(state, (index, move, 0))
                return
            if not (setback := next((m for m in moves if _is_setback(m, with_refusals)), None)):
                return
            waited_s += part.deadline_s or 0
            state = self._visit(state, (index, setback, 0))
            if mishaps_in(state) > self._bounds.mishaps:
                self._worn.add(state)
        if part.member and waited_s > 2 * signals_s:
            flaw = f"{part.service} goes on trying, and never tells an operator"
            raise BreachError(flaw, self._path(state))

    def _signals_awaited_s(self, state: State) -> float:
        """How long a confirmed saga may be silent with nothing wrong."""
        owner, saga = state[0][0], state[0][0].row.state
        if saga.status is not Status.CONFIRMED or saga.unwinding:
            return 0
        if self._parts.subject.checks.awaited_requests:
            return float("inf")
        steps = (s for s in self._parts.subject.course.after_pivot if s.fact not in owner.heard_of)
        return sum(step.timeout_s or float("inf") for step in steps if step.signal)

    def _path(self, state: State) -> list[Move]:
        path: list[Move] = []
        while step := self._came_from.get(state):
            state, move = step
            path.append(move)
        return path[::-1]


def _is_setback(move: Move, with_refusals: bool) -> bool:
    if isinstance(move.message, Answer):
        return with_refusals and reason_of(move.message.outcome) is not None
    return isinstance(move.message, DeadlinePassed) and not is_reminder(move.message)
