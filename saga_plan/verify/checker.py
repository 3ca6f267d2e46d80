"""Applies the guarantees once to each move, part and state, whichever search comes to it."""

from collections.abc import Hashable
from operator import attrgetter

from saga_plan.verify import guarantees
from saga_plan.verify.moves import Move, Part
from saga_plan.verify.parts import Parts

_present_of = attrgetter("present")


class Checker:
    def __init__(self, parts: Parts) -> None:
        self.moves: dict[Move, None] = {}  # all that have been made, oldest first
        self._parts = parts
        self._replayed: dict[Hashable, set[int]] = {}  # deliveries, by the contents of a row
        self._sound_states: set[tuple[int, ...]] = set()

    def check(self, move: Move, parts_after: tuple[Part, ...]) -> str | None:
        subject = self._parts.subject
        if move not in self.moves:
            self.moves[move] = None
            if flaw := guarantees.check_move(subject, move) or self._check_part(move.after):
                return flaw
        if (present := tuple(map(_present_of, parts_after))) in self._sound_states:
            return None
        self._sound_states.add(present)
        return guarantees.check_state(subject, parts_after)

    def _check_part(self, part: Part) -> str | None:
        if (replayed := self._replayed.get((part.contents, part.repeats))) is None:
            replayed = self._replayed[part.contents, part.repeats] = set()
            if flaw := guarantees.check_storage(part) or guarantees.check_way_out(
                self._parts, part
            ):
                return flaw
        for bit in sorted(part.heard - replayed):
            replayed.add(bit)
            if flaw := guarantees.check_duplicate(
                self._parts, part, self._parts.deliveries[bit][1]
            ):
                return flaw
        return None
