"""Runs the checks over a snapshot of each plan, along with the plan's own."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic_core import to_jsonable_python

from saga_ops.audit.checks import check_saga
from saga_ops.audit.snapshot import SagaRows, Snapshot, take_snapshot
from saga_ops.plans import Hooks, PlanView, noun_in, views_in
from saga_runtime.errors import UserError
from saga_runtime.settings import Environment

MAX_LISTED = 100


@dataclass(frozen=True)
class Breach:
    kind: str
    subject: str  # a saga's id, or whatever a plan's own check is about
    detail: str


@dataclass
class Report:
    ok: bool = True
    sagas: Counter[str] = field(default_factory=Counter)
    totals: dict[str, Any] = field(default_factory=dict)  # as in the JSON; each is an attribute too
    lines: list[tuple[str, str]] = field(default_factory=list)  # the totals in words, by label
    backlog: dict[str, dict[str, int]] = field(default_factory=dict)
    breach_count: int = 0
    breaches: list[Breach] = field(default_factory=list)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["totals"][name]
        except KeyError:
            raise AttributeError(f"the report has no total named {name!r}") from None

    def record(self, subject: str, findings: Iterable[tuple[str, str]]) -> None:
        for kind, detail in findings:
            self.ok = False
            self.breach_count += 1
            if len(self.breaches) < MAX_LISTED:
                self.breaches.append(Breach(kind, subject, detail))

    def as_json(self) -> dict[str, Any]:
        rest = {name: getattr(self, name) for name in ("backlog", "breach_count", "breaches")}
        return dict(to_jsonable_python({"ok": self.ok, **self.totals, **rest}))


class AuditHooks(Hooks):
    """A plan's own checks and totals: subclass it as `Hooks` in `<app>.audit`."""

    columns: ClassVar[Mapping[str, str]] = {}  # more to select from a saga's row, by service
    renames: ClassVar[Mapping[str, str]] = {}  # the plan's own words for kinds of breach

    def check(self, rows: SagaRows) -> Iterable[tuple[str, str]]:
        """Called for each saga. Yields (kind of breach, what was found), and may keep totals."""
        return ()

    async def finish(self, snapshot: Snapshot, report: Report) -> None:
        """Called last, to check the plan's own tables and add to the `totals` and `lines`."""

    def require_provider(self, env: Environment) -> None:
        """Called first with `--provider`, to raise a `UserError` if the settings rule it out."""

    async def reconcile(self, env: Environment, report: Report) -> None:
        """For `--provider`: holds the services' rows against an outside system's records."""


async def run_audit(env: Environment, with_providers: bool = False) -> Report:
    report, plural = Report(), f"{noun_in(env)}s"
    report.sagas.update(total=0, completed=0, failed=0, in_flight=0, overdue=0)
    report.totals[plural] = report.sagas
    plans = [(view, view.hooks("audit", AuditHooks)) for view in views_in(env)]
    reconciled = _with_providers(env, [hooks for _, hooks in plans]) if with_providers else []
    for view, hooks in plans:
        counts = Counter[str]() if view.plan.parent else report.sagas
        async with take_snapshot(env, view, hooks.columns) as snapshot:
            async for page in snapshot.sagas():
                for rows in page:
                    _audit_saga(view, hooks, rows, counts, report)
            if view.plan.parent and counts:
                report.totals[f"{view.name}s"] = counts
                report.lines.append((f"{view.name}s", in_words(counts)))
            await hooks.finish(snapshot, report)
            report.backlog |= await snapshot.backlogs()
    report.lines.insert(0, (plural, in_words(report.sagas)))
    for hooks in reconciled:
        await hooks.reconcile(env, report)
    return report


def in_words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())


def _with_providers(env: Environment, every: list[AuditHooks]) -> list[AuditHooks]:
    able = [hooks for hooks in every if type(hooks).reconcile is not AuditHooks.reconcile]
    if not able:
        raise UserError("--provider: no plan of this app has a `reconcile` in its audit hooks")
    for hooks in able:
        hooks.require_provider(env)
    return able


def _audit_saga(
    view: PlanView, hooks: AuditHooks, rows: SagaRows, counts: Counter[str], report: Report
) -> None:
    for kind, detail in (*check_saga(view, rows), *hooks.check(rows)):
        report.record(rows.saga_id, [(hooks.renames.get(kind, kind), detail)])
    if saga := rows.before:
        counts["total"] += 1
        counts["in_flight" if saga["saga"] == "RUNNING" else saga["saga"].lower()] += 1
        counts["overdue"] += bool(saga["is_overdue"] and saga["status"] == "PENDING")
        if not view.own_table.route(saga["terms"]):
            counts["unchecked_as_their_version_is_missing"] += 1
