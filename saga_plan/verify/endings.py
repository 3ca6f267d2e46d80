"""From any state, a saga must end once nothing more goes wrong."""

from functools import cache

from saga_plan.verify import guarantees
from saga_plan.verify.checker import Checker
from saga_plan.verify.moves import Fault, Move, Part, is_reminder
from saga_plan.verify.parts import Parts
from saga_plan.verify.states import State, Step, after, bits
from saga_plan.verify.trail import Loss
from saga_runtime.decision import DeadlinePassed
from saga_runtime.protocol.rows import Signal
from saga_runtime.resolutions import MarkDone

_MAX_CALM_MOVES = 200
_MAX_CALM_REPEATS = 4


class Endings:
    def __init__(self, parts: Parts, checker: Checker) -> None:
        self.can_end: set[State] = set()
        self._parts = parts
        self._checker = checker
        self._calm_moves = cache(self._find_calm_moves)

    def flaw(self, start: State, lost: int | None) -> tuple[str, list[Move | Loss]] | None:
        """Why it does not end from here, with that delivery lost, and the steps that show it."""
        state = start if lost is None else (start[0], start[1] & ~(1 << lost))
        passed: list[State] = []
        moves: list[Move | Loss] = []
        flaw = None
        while not flaw and state not in self.can_end:
            passed.append(state)
            if not (step := self._calm_step(state)):
                flaw = guarantees.check_rest(state[0])
                break
            moves.append(step[1])
            state = after(state, step)
            flaw = self._checker.check(step[1], state[0])
            if not flaw and state[0][0].mishaps > start[0][0].mishaps + _MAX_CALM_REPEATS:
                flaw = "the saga never ends: it goes on like this for ever"
            if not flaw and len(moves) > _MAX_CALM_MOVES + 4 * start[1].bit_count():
                flaw = "the services keep each other busy for ever"
        if not flaw:
            self.can_end.update(passed)
            return None
        if lost is not None:
            reader, event = self._parts.deliveries[lost]
            moves.insert(0, Loss(start[0][reader].service, event))
        return flaw, moves

    def _calm_step(self, state: State) -> Step | None:
        """Events arrive, calls succeed and signals come. Deadlines pass only after those."""
        parts, under_way = state
        for bit in bits(under_way):
            reader = self._parts.deliveries[bit][0]
            return reader, self._parts.on_delivery(parts[reader], bit)[0], 1 << bit
        late = None
        for index, part in enumerate(parts):
            at_once, in_time = self._calm_moves(part)
            if at_once:
                return index, at_once, 0
            late = (index, in_time, 0) if in_time else late
        return late

    def _find_calm_moves(self, part: Part) -> tuple[Move | None, Move | None]:
        moves = self._parts.own_moves(part)
        if part.row.call:
            return moves[0], None
        awaited = self._parts.subject.checks.awaited_requests
        posted = (m for m in moves if isinstance(m.message, Signal) or m.message in awaited)
        signals = (m for m in posted if m.fault is Fault.NONE)
        # A coordinator must heal any loss before its time-out, but nobody commands a guest.
        deadlines = (m for m in moves if isinstance(m.message, DeadlinePassed))
        has_guests = self._parts.subject.cast.guests
        deadline = next((m for m in deadlines if not (has_guests and is_reminder(m.message))), None)
        if deadline and part.deeds.owed and deadline.is_mishap:  # a plain handler refuses for good
            deadline = next((m for m in moves if isinstance(m.message, MarkDone)), deadline)
        return next((m for m in signals if not (m.is_idle or m.is_early)), None), deadline
