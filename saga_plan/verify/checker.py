"""Applies the guarantees once to each move, part and state, whichever search comes to it."""

from collections import defaultdict
from collections.abc import Hashable
from operator import attrgetter

from saga_plan.verify import guarantees
from saga_plan.verify.contradictions import check_contradiction
from saga_plan.verify.moves import Move, Part
from saga_plan.verify.parts import Parts
from saga_runtime.facts import Fact

_present_of = attrgetter("present")


class Checker:
    def __init__(self, parts: Parts) -> None:
        self.moves: dict[Move, None] = {}  # all that have been made, oldest first
        self._parts = parts
        # By the contents of a row: the events that it may have had, and what it may become.
        self._heard = defaultdict[Hashable, dict[str, Fact]](dict)
        self._successors = defaultdict[Hashable, dict[Hashable, Part]](dict)
        self._sound_parts: set[int] = set()
        self._sound_states: set[tuple[int, ...]] = set()

    def check(self, move: Move, parts_after: tuple[Part, ...]) -> str | None:
        subject = self._parts.subject
        if move not in self.moves:
            self.moves[move] = None
            flaw = guarantees.check_move(subject, move) or self._check_part(move.after)
            if (
                flaw := flaw
                or self._check_duplicates(move)
                or guarantees.check_versions(self._parts, move)
            ):
                return flaw
        if (present := tuple(map(_present_of, parts_after))) in self._sound_states:
            return None
        self._sound_states.add(present)
        return guarantees.check_state(subject, parts_after)

    def _check_part(self, part: Part) -> str | None:
        if part.present in self._sound_parts:
            return None
        self._sound_parts.add(part.present)
        flaw = guarantees.check_storage(part) or guarantees.check_way_out(self._parts, part)
        return flaw or check_contradiction(self._parts, part)

    def _check_duplicates(self, move: Move) -> str | None:
        """Each event is given again to every row that can follow it."""
        heard = dict(self._heard[move.before.contents])
        # The step log keeps a repeat for good, so that never reaches a rule again.
        if isinstance(event := move.message, Fact) and not event.attempt:
            heard[event.step] = event
        self._successors[move.before.contents][move.after.contents] = move.after
        waiting = [(move.after, heard)]
        while waiting:
            part, events = waiting.pop()
            known = self._heard[part.contents]
            if new := {step: event for step, event in events.items() if step not in known}:
                known |= new
                waiting += [(each, new) for each in self._successors[part.contents].values()]
            for event in new.values():
                if flaw := guarantees.check_duplicate(self._parts, part, event):
                    return flaw
        return None
