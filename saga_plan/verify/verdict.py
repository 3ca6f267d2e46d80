"""Runs every check on the checkout, the cheapest first, and says what was explored."""

from dataclasses import dataclass, field

from events import OrderCreated
from saga_plan.declared import Books, flaws
from saga_plan.samples import large_order, sample_orders
from saga_plan.verify.checker import Checker
from saga_plan.verify.checkout import Checkout
from saga_plan.verify.contest import contest
from saga_plan.verify.coverage import Coverage, unreachable, unused_options
from saga_plan.verify.parts import Fault, Parts
from saga_plan.verify.search import Bounds, Search
from saga_plan.verify.trail import BreachError

_NO_FAULT = Bounds(Fault.NONE, mishaps=3)  # a guest's deadline is counted, though it is no fault
_REFUSALS = Bounds(Fault.REFUSAL, mishaps=0)
_IN_ORDER = Bounds(Fault.OTHER, mishaps=2, reorders=False)
_ANY_ORDER = Bounds(Fault.OTHER, mishaps=1)

BOUNDS = (
    "any refusals, a cancellation or a time-out, and every operator's action. With events in any"
    " order, one mishap: a lost delivery, a repeated verdict, a participant's deadline, an"
    " answer that escalates, or a refused undo, retry or irreversible step; after it, a decided"
    " order and any added participant take their events promptly. With events in order, two"
    " mishaps other than losses. Only rules are run: no SQL, Kafka or provider's adapter."
)


@dataclass
class Result:
    orders: int = 0
    states: int = 0
    contested_states: int = 0
    flaws: list[str] = field(default_factory=list)
    breach: BreachError | None = None
    unchecked: list[str] = field(default_factory=list)  # rules that cannot run with these services

    @property
    def ok(self) -> bool:
        return not self.flaws and not self.breach


class _Trial:
    """The searches on one sample order, which share what they have worked out."""

    def __init__(self, books: Books, order: OrderCreated) -> None:
        self.states = 0  # of its largest search
        self.contested_states = 0
        self._cart = order.cart
        self._parts = Parts(Checkout(books, order))
        self.checker = Checker(self._parts)

    def search(self, bounds: Bounds) -> Search:
        search = Search(self._parts, self.checker, bounds)
        search.explore()
        self.contested_states = contest(self._parts.fresh[1], self.checker.moves, self._cart)
        if not bounds.reorders:
            search.wear_down()
        if bounds.worst is Fault.OTHER:
            search.require_endings()
        self.states = max(self.states, search.states)
        return search


def verify(books: Books) -> Result:
    result = Result(flaws=[*flaws(books), *unreachable(books[Checkout.members :], books)])
    if result.flaws:
        return result
    orders = [large_order(books), *sample_orders(books)]
    trials = [_Trial(books, order) for order in orders]
    try:
        _search(books, trials, result)
    except BreachError as breach:
        result.breach = breach
    result.orders = len(trials)
    result.states = sum(trial.states for trial in trials)
    result.contested_states = sum(trial.contested_states for trial in trials)
    return result


def _search(books: Books, trials: list[_Trial], result: Result) -> None:
    faultless = [trial.search(_NO_FAULT) for trial in trials]
    if not any(search.completes for search in faultless):
        result.flaws.append("no sample order completes: add one that does to `sample_orders`")
        return
    for bounds in (_REFUSALS, _IN_ORDER):
        for trial in trials:
            trial.search(bounds)
    large, plain, *asked_for = trials
    # The last search is by far the longest, so the plain order gets it only if it adds something.
    is_plain_covered = _coverage(books, plain).is_within(_coverage(books, large))
    for trial in [large, *asked_for] if is_plain_covered else trials:
        trial.search(_ANY_ORDER)
    result.flaws += _coverage(books, *trials).gaps()
    result.unchecked += unused_options(books)


def _coverage(books: Books, *trials: _Trial) -> Coverage:
    moves = (move for trial in trials for move in trial.checker.moves)
    return Coverage(books, moves)
