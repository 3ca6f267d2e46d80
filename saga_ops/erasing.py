"""Erases the secrets of sagas that have ended. Only a plan's own service knows which have."""

from collections import Counter
from collections.abc import Mapping

from saga_ops.client import Client, Json, Problem
from saga_ops.plans import Hooks, PlanView, views_in
from saga_runtime.errors import OutageError
from saga_runtime.masking import secret_paths
from saga_runtime.settings import Environment


class EraseHooks(Hooks):
    """Subclass it as `Hooks` in `<app>.erase`."""

    def holders(self) -> Mapping[str, str]:
        """The participants that may store a secret, each with a plural for its rows."""
        return {service: f"rows in {service}" for service in self.plan.services[1:]}


class Erasure:
    def __init__(self, env: Environment, client: Client) -> None:
        self.refusals: list[str] = []
        self._client = client
        views = (view for view in views_in(env) if not view.plan.parent or _has_secrets(view))
        self._holders = {view: view.hooks("erase", EraseHooks).holders() for view in views}
        self._erased = Counter[str]()  # rows, by their plural
        for view, holders in self._holders.items():
            self._erased.update(dict.fromkeys([f"{view.noun}s", *holders.values()], 0))

    def __str__(self) -> str:
        *counts, last = (f"{count:,} {rows}" for rows, count in self._erased.items())
        return f"Erased from {', '.join(counts)}{' and ' * bool(counts)}{last}."

    async def by_id(self, saga_id: str) -> None:
        """In each plan that has a saga with this id."""
        problems = []
        for view in self._holders:
            try:
                key = "saga_id" if view.plan.parent else f"{view.noun}_id"
                await self._erase_page(view, {key: saga_id})
            except Problem as problem:
                if problem.status not in (404, 409):
                    raise
                problems.append(problem)
        running = [problem for problem in problems if problem.status == 409]
        if running or len(problems) == len(self._holders):
            self.refusals.append(f"{saga_id}: {(running or problems)[0]}")

    async def by_age(self, days: float) -> None:
        for view in self._holders:
            which: Json = {"older_than_days": days}
            while after := await self._erase_page(view, which):
                which["after"] = after

    async def _erase_page(self, view: PlanView, which: Json) -> str | None:
        """Returns where the next page starts."""
        plan = {"plan": view.name} if len(self._holders) > 1 else {}
        page = await self._client.erase(view.owner, plan | which)
        self._erased[f"{view.noun}s"] += page["erased"]
        if "saga_ids" not in page:
            raise OutageError(f"a {view.owner} replica of an earlier release answered: try again")
        for service, rows in self._holders[view].items() if page["saga_ids"] else ():
            try:
                done = await self._client.erase(service, {**plan, "saga_ids": page["saga_ids"]})
                self._erased[rows] += done["erased"]
            except Problem as problem:
                if problem.status != 409:
                    raise
                self.refusals.append(f"{service}: {problem}")
        following: str | None = page["next"]
        return following


def _has_secrets(view: PlanView) -> bool:
    return any(map(secret_paths, view.plan.fact_types()))
