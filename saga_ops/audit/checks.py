"""The guarantees, as checks on one saga's rows. Each yields (kind of breach, what was found)."""

from collections.abc import Iterator

from saga_ops.audit.snapshot import SagaRows
from saga_ops.plans import PlanView, Record, Standing
from saga_runtime.protocol.route import Leg, Route
from saga_runtime.protocol.rows import Phase

Findings = Iterator[tuple[str, str]]

_IN_EFFECT = (Phase.DONE, Phase.UNDOING, Phase.UNDO_FAILED)


def check_saga(view: PlanView, rows: SagaRows) -> Findings:
    """Where this code lacks a saga's version, only its verdict is checked."""
    route = view.own_table.route(rows.after["terms"]) if rows.after else None
    for name, row in rows.parts.items():
        standing, status = view.tables[name].standing(row), row["status"] if row else "NEW"
        if not rows.after:
            if status != "NEW" and not standing.is_closed:
                yield (
                    f"unknown_{view.noun}",
                    f"{name} is {status}, but there is no such {view.noun}",
                )
        elif route and row and standing.route is not route:
            yield "wrong_version", f"{name} has it under another version of the plan"
        elif route and name in route.legs_of:
            yield from _check_participant(view.noun, route, rows, name, status, standing)
    if rows.before:
        yield from _check_verdict(view.noun, rows.before, rows.after)


def _check_participant(
    noun: str, route: Route, rows: SagaRows, name: str, status: str, standing: Standing
) -> Findings:
    saga, later, leg = rows.before, rows.after, standing.leg
    if later["status"] != "CONFIRMED" and _acted_on_confirmation(standing):
        yield "fulfilled_unconfirmed", f"{name} is {status}, but the {noun} is {later['status']}"
        return
    if not saga:  # started while the audit was starting
        return
    if later["is_abandoned"] and not saga["is_abandoned"]:
        return  # abandoned just now, so each participant may be on either side of that
    has_closed = saga["saga"] != "RUNNING" or name not in saga["awaiting"]
    if saga["status"] == "CONFIRMED" and not saga["is_abandoned"]:
        legs = route.legs_of[name]
        is_finished = leg is legs[-1] and standing.phase is Phase.DONE
        if not (is_finished or (not has_closed and _can_go_on(standing, legs))):
            yield "confirmed_unfulfilled", f"the {noun} is CONFIRMED, but {name} is {status}"
        return
    pivot = leg if leg and leg.is_pivot and standing.phase in _IN_EFFECT else None
    is_past_undoing = pivot and pivot.is_final and saga["status"] == "CANCELLED"
    if is_past_undoing or (has_closed and not standing.is_closed):
        verdict = "abandoned" if saga["is_abandoned"] else saga["status"]
        kind = "pivot_not_undone" if pivot else "leaked_hold"
        yield kind, f"the {noun} is {verdict}, but {name} is {status}"


def _acted_on_confirmation(standing: Standing) -> bool:
    if standing.leg and standing.leg.is_after_pivot:
        return standing.phase not in (Phase.NEW, Phase.SKIPPED)
    return standing.is_abandoning


def _can_go_on(standing: Standing, legs: list[Leg]) -> bool:
    """Whether it is where a confirmed saga needs it: with its steps up to the pivot done."""
    if _acted_on_confirmation(standing):
        return True
    if not (before := [leg for leg in legs if not leg.is_after_pivot]):
        return standing.phase is Phase.NEW
    return standing.leg is before[-1] and standing.phase is Phase.DONE


def _check_verdict(noun: str, row: Record, later: Record) -> Findings:
    status, saga = row["status"], row["saga"]
    if status != "PENDING" and later and later["status"] != status:
        yield "verdict_changed", f"the {noun} went from {status} to {later['status']}"
    if saga == "RUNNING" and not row["has_deadline"]:
        yield "stuck", "the saga is running with no deadline"
    if saga != "RUNNING" and status != ("CANCELLED" if saga == "FAILED" else "CONFIRMED"):
        yield "verdict_changed", f"the saga is {saga}, but the {noun} is {status}"
