"""Which actions an escalation takes. The service is the judge, and says why if it refuses one."""

import re
from typing import NamedTuple

from saga_ops.plans import Standing
from saga_runtime.facts import Fact
from saga_runtime.protocol.rows import Phase, is_unredone


class Remedy(NamedTuple):
    verbs: tuple[str, ...] = ()  # none for what clears itself
    done_by_hand: type[Fact] | None = None  # the fact whose fields `done` takes


def is_contradiction(escalation: str) -> bool:
    """Whether the verdict goes against what a participant did, as after a database was restored."""
    return bool(re.match(r"the \w+ is (confirmed|undone), but", escalation))


def remedy_for(service: str, escalation: str, standing: Standing, is_unwinding: bool) -> Remedy:
    route, leg, phase = standing.route, standing.leg, standing.phase
    if not (route and leg):  # the plan's own service, which repeats its verdict
        return Remedy(("retry",))
    if is_unredone(escalation):
        return Remedy(("done",))
    abandon = ("abandon",) if route.pivot and route.pivot.step.undone else ()
    if phase is Phase.FAILED:
        return Remedy(("retry", "done", *abandon), leg.step.fact)
    if phase is Phase.UNDO_FAILED:
        return Remedy(("retry", "done"), leg.step.undone)
    if re.match(r"[^:;]+ is held past the \w+'s deadline", escalation) and not is_unwinding:
        return Remedy(("retry", "abandon"))
    if not is_contradiction(escalation) or phase in (Phase.DOING, Phase.UNDOING):
        return Remedy()
    if " is undone, but" in escalation:
        return Remedy(("done",) if leg.is_final else ("done", "abandon"))
    last = route.finishing.get(service)
    return Remedy(("done", *abandon), last.step.fact) if last else Remedy(("done",))
