"""Orchestration in the plan's own service: log each reply, and answer it with the next commands.

An entry commits with the command that it stands for, so the service can die anywhere. A step that
has no reply is asked for again, and only its own service says what became of it.
"""

from pydantic_core import from_json

from saga_runtime.facts import Fact, Setback
from saga_runtime.protocol.base import Member, Turn
from saga_runtime.protocol.history import StepStatus
from saga_runtime.protocol.route import Leg
from saga_runtime.protocol.rows import SagaRow, Status
from saga_runtime.protocol.steps import snake_case
from saga_runtime.values import Unwinding

_CLOSED: tuple[StepStatus, ...] = ("failed", "compensated", "skipped")
_MAX_CARRIED_BYTES = 900_000  # by default, Kafka takes a record of up to 1 MiB


class Coordinating[R: SagaRow](Member[R]):
    def _send_next_commands(self, turn: Turn[R]) -> None:
        if turn.route.is_orchestrated:
            status: StepStatus = "compensating" if turn.row.unwinding else "started"
            for leg in self._awaited_legs(turn):
                if _log(turn, leg, status):
                    turn.effects.append(self._command(turn, leg))

    def _repeat_commands(self, turn: Turn[R]) -> None:
        for leg in self._awaited_legs(turn) if turn.route.is_orchestrated else ():
            turn.effects.append(self._command(turn, leg, turn.row.repeats))

    def _log_success(self, turn: Turn[R], name: str) -> None:
        for leg in turn.route.legs if turn.route.is_orchestrated else ():
            if leg.name == name and not _has(turn.row, leg, *_CLOSED):
                _log(turn, leg, "done")

    def _log_setback(self, turn: Turn[R], reply: Fact, has_closed: str | None) -> None:
        """`has_closed` is the service, if this reply says that it holds nothing more."""
        why = reply.unwinding if isinstance(reply, Setback) else turn.row.unwinding
        for leg in reversed(turn.route.legs) if turn.route.is_orchestrated else ():
            step, is_done = leg.step, _has(turn.row, leg, "done")
            is_its_reply = reply.saga_label in map(step.label_of, leg.closings)
            if not (_is_open(turn.row, leg) and (is_its_reply or step.service == has_closed)):
                continue
            is_given_up = leg.is_after_pivot and why and why.failed_step == step.service
            may_stand = leg.is_final and (is_done or leg.is_after_pivot)
            if type(reply) is step.refused or (is_given_up and not is_done):
                _log(turn, leg, "failed")
            elif why and _is_undone(leg, why):
                _log(turn, leg, "compensated")
            elif not may_stand:
                _log(turn, leg, "skipped")

    def _commands_sent(self, row: R) -> list[type[Fact]]:
        legs = self.routes.of(row.terms).legs if row.history else ()
        undos = (leg.undo_command for leg in legs if _has(row, leg, "compensating"))
        return [*(leg.command for leg in legs if _has(row, leg, "started")), *filter(None, undos)]

    def _cancel_request(self, row: R) -> Setback | None:
        kind = self.plan.facts.cancel_requested
        return self.recall(row, kind) if kind and row.facts else None

    def _awaited_legs(self, turn: Turn[R]) -> list[Leg]:
        """None after a verdict against the saga, which is one command to undo every step."""
        row, stages = turn.row, turn.route.stages
        is_pending = row.status is Status.PENDING
        if not row.is_open or (self._cancel_request(row) if is_pending else row.unwinding):
            return []
        if row.unwinding:
            due = ([x for x in s if x.undo_command and _is_open(row, x)] for s in reversed(stages))
        else:
            due = ([leg for leg in stage if not _has(row, leg, "done")] for stage in stages)
        return next(filter(None, due), []) if row.status else []

    def _command(self, turn: Turn[R], leg: Leg, attempt: int = 0) -> Fact:
        if turn.row.unwinding and leg.undo_command:
            return self._new(turn, leg.undo_command, attempt=attempt, unwinding=turn.row.unwinding)
        if not attempt:
            return self._new(turn, leg.command)
        earlier = (each.name for each in turn.route.legs if each.stage < leg.stage)
        known = turn.row.facts or {}
        names = [name for name in (turn.route.plan.opening.__name__, *earlier) if name in known]
        if sum(len(known[name].encode()) for name in names) > _MAX_CARRIED_BYTES:
            names = [names[attempt % len(names)]]  # each has fitted in a record of its own
        facts = {name: from_json(known[name]) for name in names}
        return self._new(turn, leg.command, attempt=attempt, facts=facts)


def _log[R: SagaRow](turn: Turn[R], leg: Leg, status: StepStatus) -> bool:
    """Whether the entry is new."""
    if is_new := not _has(turn.row, leg, status):
        turn.change(history=(*(turn.row.history or ()), leg.entries[status]))
    return is_new


def _has(row: SagaRow, leg: Leg, *statuses: StepStatus) -> bool:
    return any(leg.entries[status] in (row.history or ()) for status in statuses)


def _is_open(row: SagaRow, leg: Leg) -> bool:
    return _has(row, leg, "started") and not _has(row, leg, *_CLOSED)


def _is_undone(leg: Leg, why: Unwinding) -> bool:
    """By its own undo, or by a later one that replaces it."""
    if leg.step.undone and snake_case(leg.step.undone.__name__) in why.undone:
        return True
    return bool(leg.is_replaceable and leg.following and _is_undone(leg.following, why))
