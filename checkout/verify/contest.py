"""Two orders that compete for the last units.

Orders meet only at the stock counters, and the search for one has found every move that inventory
can make, with just enough stock and with too little. So it is enough to interleave two copies of
those moves over stock for one order. That allows more than the whole system can do, and never less.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping

from events import StockReservationFailed
from saga_plan.verify.ledger import in_words
from saga_plan.verify.moves import PLENTY, Move, Part
from saga_plan.verify.trail import BreachError

# A hold, whichever events led to it: its state, and whether it has the stock.
_Hold = tuple[str, bool]
_Pair = tuple[_Hold, _Hold]


def contest(start: Part, moves: Iterable[Move], cart: Mapping[str, int]) -> int:
    """Returns the number of states, or raises `BreachError`."""
    moves_of = defaultdict[_Hold, dict[object, tuple[Move, _Hold]]](dict)
    for move in moves:
        if move.before.book is start.book and PLENTY not in move.available.values():
            after = _hold(move.after)
            alike = after, *move.available.values()
            moves_of[_hold(move.before)].setdefault(alike, (move, after))
    paths: dict[_Pair, tuple[tuple[int, Move], ...]] = {(_hold(start), _hold(start)): ()}
    frontier = deque(paths)
    while frontier:
        pair = frontier.popleft()
        is_free = not any(has_stock for _, has_stock in pair)
        for side, hold in enumerate(pair):
            for move, after in moves_of[hold].values():
                if move.available and (move.available == cart) != is_free:
                    continue
                following = (after, pair[1]) if side == 0 else (pair[0], after)
                path = (*paths[pair], (side, move))
                if flaw := _flaw(move, is_free, following):
                    orders = ["AB"[side] for side, _ in path]
                    raise BreachError(flaw, [step for _, step in path], orders)
                if following not in paths:
                    paths[following] = path
                    frontier.append(following)
    return len(paths)


def _hold(part: Part) -> _Hold:
    return repr(part.row.state), bool(part.ledger.held or part.ledger.used)


def _flaw(move: Move, is_free: bool, following: _Pair) -> str | None:
    if all(has_stock for _, has_stock in following):
        return "the last units are held or sold twice"
    is_refused = any(isinstance(effect, StockReservationFailed) for effect in move.effects)
    if is_refused and is_free and move.available:
        return f"stock is refused with {in_words(move.available.items())} available"
    return None
