"""Orchestration in a participant: carry out a command once, and answer a repeat from the record."""

from pydantic_core import to_json

from saga_runtime.facts import Fact
from saga_runtime.protocol.base import Member, Turn
from saga_runtime.protocol.commands import Command, StepCommand
from saga_runtime.protocol.resolving import Resolving
from saga_runtime.protocol.route import Leg
from saga_runtime.protocol.rows import PartRow


class Obeying[R: PartRow](Resolving[R]):
    def _obey(self, turn: Turn[R], command: Command) -> None:
        legs = turn.route.legs_of[self.service]
        leg = next(each for each in legs if type(command) in (each.command, each.undo_command))
        if reply := self._reply_on_record(turn, leg, command):
            turn.effects += [reply] * command.wants_answer
        elif not isinstance(command, StepCommand):
            self._unwind_in_turn(turn, command)
        elif self._is_yet_to_come(turn, leg):
            self._catch_up(turn, leg, command)
            self.advance(turn)
            if self._is_yet_to_come(turn, leg):  # it waits for a fact, or for an approver
                Member.remember(self, turn, self._new(turn, leg.command))

    def _reply_on_record(self, turn: Turn[R], leg: Leg, command: Command) -> Fact | None:
        """None while the step is unknown here, or it or its undo is under way."""
        row, attempt = turn.row, command.attempt
        for kind in leg.closings if row.facts else ():
            if closing := Member.recall(self, row, kind, leg.step.label_of(kind)):
                return self._stamped(turn, closing, attempt=attempt)
        is_asked = attempt and isinstance(command, StepCommand) and not row.unwinding
        if is_asked and leg.name in self.published(row):
            return self.own_fact(turn, leg.step.fact, attempt=attempt)
        return None

    def _catch_up(self, turn: Turn[R], leg: Leg, command: StepCommand) -> None:
        for kind in self._needed_facts(turn.route, leg) if command.facts else ():
            data = (command.facts or {}).get(kind.__name__)
            if data and not self.knows(turn.row, kind.__name__):
                self.remember(turn, kind.model_validate_json(to_json(data)))
