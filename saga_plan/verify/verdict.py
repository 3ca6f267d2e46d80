"""Runs every check on a plan, the cheapest first, and says what was explored."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any, NamedTuple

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
from saga_runtime.facts import Driver
from saga_runtime.protocol.plan import Plan
from saga_runtime.rulebook import Rulebook
from saga_testing.plans import app_of

_NO_FAULT = Bounds(Fault.NONE, mishaps=3)  # a guest's deadline is counted, though it is no fault
_REFUSALS = Bounds(Fault.REFUSAL, mishaps=0)

# Work is counted, not timed, so that every machine explores the same states.
_WORK_PER_EFFORT = 2_000_000
_WORK_OF_A_TURN = 10  # a state's is 1
_MAX_REQUIRED_WORK = 20_000_000

BOUNDS = (
    "any refusals, signals early or late, a cancellation or a time-out, a lost delivery, and every"
    " operator's action. A slow service takes its events in any order, and its calls stay open for"
    " any time; the others act promptly. A mishap is a repeated verdict, a participant's deadline,"
    " an answer that escalates, or a refused undo, retry or step after the pivot. One more is"
    " allowed with events in order. After one, a decided saga and any added participant act"
    " promptly. Only rules and plain handlers are run: no SQL, Kafka or provider."
)


class Depth(NamedTuple):
    slow: int | None  # how many services are slow at once, or None for all
    mishaps: int | None  # None if nothing but refusals goes wrong

    @property
    def searches(self) -> tuple[Bounds, ...]:
        if self.mishaps is None:
            return _NO_FAULT, _REFUSALS
        in_order = Bounds(Fault.OTHER, self.mishaps + 1, reorders=False)
        return _NO_FAULT, _REFUSALS, in_order, Bounds(Fault.OTHER, self.mishaps)

    def __str__(self) -> str:
        slow = {1: "each service slow in turn", None: "all services slow at once"}
        mishaps = {None: "only refusals", 0: "no mishap", 1: "one mishap"}[self.mishaps]
        return f"{slow.get(self.slow, f'any {self.slow} services slow at once')}, and {mishaps}"


# For each example, and for each of the routes with more steps skipped, which may be many.
_REQUIRED, _REQUIRED_OF_A_ROUTE = Depth(1, 0), Depth(1, None)
_FEW_SERVICES = 4  # so few that all can be slow, without trying each pair first
_FURTHER = (_REQUIRED, Depth(1, 1), Depth(2, 1), Depth(None, 1))


@dataclass
class Result:
    states: int = 0
    contested_states: int = 0
    contested: str = ""
    noun: str = "saga"
    is_cut_short: bool = False  # whether more effort would explore more
    depths: list[Depth] = field(default_factory=list)  # how far each sample saga was explored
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
        self.depth = _REQUIRED if subject.is_example else _REQUIRED_OF_A_ROUTE
        self.states = 0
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

    def search(self, bounds: Bounds, slow: int | None, allowance: int) -> None:
        if allowance <= 0:
            raise _SpentError
        self._max_work = self.work + allowance
        active = self.subject.active
        for chosen in combinations(active, min(slow or len(active), len(active))):
            search = Search(self._parts, self.checker, bounds, chosen, self._spend)
            search.explore()
            self.completes = self.completes or search.completes
            if not bounds.reorders:
                search.wear_down(self._worn_down)
            if bounds.worst is Fault.OTHER:
                search.require_endings(self.endings)
            self.states = max(self.states, search.states, len(self.endings.can_end))
        self.contested_states = self.subject.checks.contest(self._parts.fresh, self.checker.moves)

    def _spend(self) -> None:
        self._visits += 1
        if not self._visits % 64 and self.work > self._max_work:
            raise _SpentError


def verify(
    plan: Plan,
    *guests: Rulebook[Any],
    app: App | None = None,
    effort: float = 1,
    driver: Driver = "choreography",
) -> Result:
    """Every sample saga gets the required searches, and then deeper ones while `effort` lasts."""
    cast = Cast(app or app_of(plan), plan, guests, driver)
    result = Result(contested=cast.checks.contested, flaws=[*declared_flaws(cast)])
    if result.flaws:
        return result
    trials = [_Trial(subject) for subject in cast.subjects()]
    result.noun = trials[0].subject.noun
    try:
        _search_as_required(trials, result)
        if not result.flaws:
            _search_further(trials, result, int(effort * _WORK_PER_EFFORT))
            result.flaws += _coverage(trials).gaps(trials[0].subject)
            result.unchecked += unused_options(cast.books)
    except BreachError as breach:
        result.breach = breach
    result.depths = [trial.depth for trial in trials]
    result.states = sum(trial.states for trial in trials)
    result.contested_states = sum(trial.contested_states for trial in trials)
    return result


def _search_as_required(trials: list[_Trial], result: Result) -> None:
    for bounds in _REQUIRED.searches:
        for trial in (trial for trial in trials if bounds in trial.depth.searches):
            result.breached = trial.subject.name
            try:
                trial.search(bounds, _REQUIRED.slow, _MAX_REQUIRED_WORK)
            except _SpentError:
                raise UserError(
                    "there are too many states: does a rule count or collect without end?"
                ) from None
        if bounds is _NO_FAULT:
            result.flaws += _unreached_steps(trials)
            if result.flaws:
                return


def _search_further(trials: list[_Trial], result: Result, work: int) -> None:
    """A saga that reaches nothing new is left out, as these searches are by far the longest."""
    distinct = [t for n, t in enumerate(trials) if not any(_covers(o, t) for o in trials[:n])]
    for depth, trial in product(_FURTHER, distinct):
        result.breached = trial.subject.name
        if depth == trial.depth or (depth.slow == 2 and len(trial.subject.active) <= _FEW_SERVICES):
            continue
        try:
            for bounds in depth.searches:
                trial.search(bounds, depth.slow, work - sum(each.work for each in trials))
        except _SpentError:
            result.is_cut_short = True
            return
        trial.depth = depth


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
