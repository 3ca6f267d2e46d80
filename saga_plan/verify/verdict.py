"""Runs every check on a plan, the cheapest first, and says what was explored."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from saga_plan.verify.checker import Checker
from saga_plan.verify.coverage import Coverage, declared_flaws, unused_options
from saga_plan.verify.endings import Endings
from saga_plan.verify.moves import Fault, Part
from saga_plan.verify.parts import Parts
from saga_plan.verify.search import Bounds, Search
from saga_plan.verify.subject import Cast, Subject
from saga_plan.verify.trail import BreachError
from saga_runtime.app import App
from saga_runtime.errors import UserError
from saga_runtime.protocol.plan import Plan
from saga_runtime.rulebook import Rulebook
from saga_testing.plans import app_of

_NO_FAULT = Bounds(Fault.NONE, mishaps=3)  # a guest's deadline is counted, though it is no fault
_REFUSALS = Bounds(Fault.REFUSAL, mishaps=0)
_IN_ORDER = Bounds(Fault.OTHER, mishaps=2, reorders=False)
_ANY_ORDER = Bounds(Fault.OTHER, mishaps=1)
_SEARCHES = (_NO_FAULT, _REFUSALS, _IN_ORDER, _ANY_ORDER)

# Work is counted, not timed, so that every machine explores the same states.
_WORK_PER_EFFORT = 2_000_000
_WORK_OF_A_TURN = 20  # a state's is 1
_MAX_REQUIRED_WORK = 30_000_000

BOUNDS = (
    "any refusals, a cancellation or a time-out, and every operator's action. With events in any"
    " order, one mishap: a lost delivery, a repeated verdict, a participant's deadline, an"
    " answer that escalates, or a refused undo, retry or step after the pivot; after it, a decided"
    " saga and any added participant take their events promptly. With events in order, two"
    " mishaps other than losses. Only rules and plain handlers are run: no SQL, Kafka or provider."
)


@dataclass
class Result:
    states: int = 0
    contested_states: int = 0
    contested: str = ""
    noun: str = "saga"
    is_cut_short: bool = False  # whether more effort would explore more
    # For each sample saga, how many of its services were slow at once, or None for all of them.
    slow: list[int | None] = field(default_factory=list)
    flaws: list[str] = field(default_factory=list)
    breach: BreachError | None = None
    breached: str = ""  # the version and the route, if there are several
    unchecked: list[str] = field(default_factory=list)  # rules that cannot run with these services

    @property
    def ok(self) -> bool:
        return not self.flaws and not self.breach


class _SpentError(Exception):
    pass


class _Trial:
    """The searches on one sample saga, which share what they have worked out."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.slow = 0  # the most services that have been slow at once, in every search
        self.completes = False
        self.contested_states = 0
        self._parts = Parts(subject)
        self.checker = Checker(self._parts)
        self.endings = Endings(self._parts, self.checker)
        self._worn_down: set[Part] = set()
        self._visits = 0
        self._max_work = 0

    @property
    def work(self) -> int:
        return self._visits + len(self.endings.can_end) + self._parts.turns * _WORK_OF_A_TURN

    def search(self, bounds: Bounds, slow: int, allowance: int) -> None:
        self._max_work = self.work + allowance
        for chosen in combinations(self.subject.active, min(slow, len(self.subject.active))):
            search = Search(self._parts, self.checker, bounds, chosen, self._spend)
            search.explore()
            self.completes = self.completes or search.completes
            if not bounds.reorders:
                search.wear_down(self._worn_down)
            if bounds.worst is Fault.OTHER:
                search.require_endings(self.endings)
        self.contested_states = self.subject.checks.contest(self._parts.fresh, self.checker.moves)

    def _spend(self) -> None:
        self._visits += 1
        if not self._visits % 64 and self.work > self._max_work:
            raise _SpentError


def verify(plan: Plan, *guests: Rulebook[Any], app: App | None = None, effort: float = 1) -> Result:
    """Each service in turn is slow. Then two at once are, and all, as far as `effort` goes."""
    cast = Cast(app or app_of(plan), plan, guests)
    result = Result(contested=cast.checks.contested, flaws=[*declared_flaws(cast)])
    if result.flaws:
        return result
    trials = [_Trial(subject) for subject in cast.subjects()]
    result.noun = trials[0].subject.noun
    try:
        _search_with_one_slow(trials, result)
        if not result.flaws:
            _search_further(trials, result, int(effort * _WORK_PER_EFFORT))
            result.flaws += _coverage(trials).gaps(cast)
            result.unchecked += unused_options(cast.books)
    except BreachError as breach:
        result.breach = breach
    result.slow = [t.slow if t.slow < len(t.subject.active) else None for t in trials]
    result.states = sum(len(trial.endings.can_end) for trial in trials)
    result.contested_states = sum(trial.contested_states for trial in trials)
    return result


def _search_with_one_slow(trials: list[_Trial], result: Result) -> None:
    for bounds in _SEARCHES:
        for trial in trials:
            result.breached = trial.subject.name
            try:
                trial.search(bounds, 1, _MAX_REQUIRED_WORK)
            except _SpentError:
                raise UserError(
                    "there are too many states: does a rule count or collect without end?"
                ) from None
        if bounds is _NO_FAULT:
            result.flaws += _unreached_steps(trials)
            if result.flaws:
                return
    for trial in trials:
        trial.slow = 1


def _search_further(trials: list[_Trial], result: Result, work: int) -> None:
    # The last searches are by far the longest, so a saga gets them only if it adds something.
    distinct = [t for n, t in enumerate(trials) if not any(_covers(o, t) for o in trials[:n])]
    rounds = [(trial, 2) for trial in trials]
    rounds += [(trial, len(trial.subject.active)) for trial in distinct]
    for trial, slow in rounds:
        result.breached = trial.subject.name
        try:
            for bounds in _SEARCHES if slow > trial.slow else ():
                trial.search(bounds, slow, work - sum(each.work for each in trials))
        except _SpentError:
            result.is_cut_short = True
            return
        trial.slow = max(trial.slow, slow)


def _unreached_steps(trials: list[_Trial]) -> list[str]:
    flaws = []
    for version in dict.fromkeys(trial.subject.version for trial in trials):
        own = [trial for trial in trials if trial.subject.version is version]
        noun, done = own[0].subject.noun, _coverage(own).done
        where = "`sample_orders`" if own[0].subject.cast.guests else "the plan's `examples`"
        if not any(trial.completes for trial in own):
            flaws.append(f"no sample {noun} completes: add one that does to {where}")
        flaws += [
            f"{step.name}, of the {step.service} service, is never reached:"
            f" add a {version.opening.__name__} that leads there to the plan's `examples`"
            for step in version.steps
            if step.fact not in done
        ]
    return list(dict.fromkeys(flaws))


def _covers(trial: _Trial, other: _Trial) -> bool:
    is_same_route = trial.subject.name == other.subject.name
    return is_same_route and _coverage([other]).is_within(_coverage([trial]))


def _coverage(trials: Sequence[_Trial]) -> Coverage:
    return Coverage(move for trial in trials for move in trial.checker.moves)
