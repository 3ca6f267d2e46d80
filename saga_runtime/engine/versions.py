"""Which sagas this replica's code can run. The others wait for a replica that can."""

import re
from collections import deque
from collections.abc import Iterable, Mapping
from functools import lru_cache

from pydantic import ValidationError

from saga_runtime.errors import PlanError
from saga_runtime.facts import Driver, Terms
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.route import Routes

# A fact's own fields come after this one, so the first match is the runtime's.
_TERMS = re.compile(rb'"saga_terms"\s*:\s*(\{[^{}]*\}|null)')


def runnable_rows(plan: Plan | None) -> str:
    """An SQL condition on a plan's table: the saga began under a version that this code has."""
    if plan is None:
        return "true"
    known = ["terms IS NULL" for version in plan.versions if version.is_implied] + [
        f"""terms @> '{{"version": {version.version}, "shape": "{version.shape}"}}'"""
        for version in plan.versions
    ]
    return f"coalesce({' OR '.join(known)}, false)"


def stranding_error(plan: Plan, service: str, running: Mapping[int, int]) -> PlanError:
    """`running` counts the sagas that this code cannot run, by the version of each."""
    faults = []
    for number, count in running.items():
        if any(version.version == number for version in plan.versions):
            cure = (
                "whose steps this code has changed: put them back, and make the change in a new"
                " version that lists this one in `earlier`"
            )
        elif number > plan.version:
            cure = "which is newer than this code: run code that has it"
        else:
            cure = "which this code lacks: keep it in the plan's `earlier` until they have ended"
        sagas = "1 running saga" if count == 1 else f"{count:,} running sagas"
        faults.append(f"{sagas} began under version {number} of {plan.name}, {cure}")
    return PlanError(f"the {service} service cannot start: {'; '.join(faults)}")


def driver_of(value: bytes | None) -> Driver:
    """That of a record's saga, without decoding the record."""
    terms = _terms_in(found[1]) if value and (found := _TERMS.search(value)) else None
    return terms.driver if terms else "choreography"


@lru_cache(maxsize=1000)
def _terms_in(text: bytes) -> Terms | None:
    try:
        return Terms.model_validate_json(text)
    except ValidationError:
        return None


class Versions:
    """Judges a record by its terms alone, as its type may be one that only newer code has."""

    def __init__(self, plans: Iterable[Plan]) -> None:
        self._routes = {plan.name: Routes(plan) for plan in plans}
        # How the facts of each version that it was found to lack can be told in SQL.
        self.lacking = deque[bytes](maxlen=20)
        self._judge = lru_cache(maxsize=1000)(self._wait_for)

    def reason_to_wait(self, value: bytes | None) -> str | None:
        if not (value and (found := _TERMS.search(value))):
            return None
        return self._judge(found[1])

    def _wait_for(self, text: bytes) -> str | None:
        terms = _terms_in(text)
        routes = terms and self._routes.get(terms.plan)
        if not (terms and routes) or routes.plan.version_for(terms) or routes.is_retired(terms):
            return None
        mark = f'"plan":"{terms.plan}","version":{terms.version},"shape":"{terms.shape}"'.encode()
        if mark not in self.lacking:
            self.lacking.append(mark)
        return (
            f"it waits for a replica that has version {terms.version} of the plan {terms.plan},"
            " as it was when the saga began"
        )
