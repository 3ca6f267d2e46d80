"""Two orders that compete for the last unit.

Orders meet only at the stock counter, and the search for one has found every move that inventory
can make, with a unit free and with none. So it is enough to interleave two copies of those moves
over a real counter. That allows more than the whole system can do, and never less.
"""

from collections import defaultdict, deque
from collections.abc import Iterable

from events import StockReservationFailed
from saga_plan.verify.parts import Move, Part
from saga_plan.verify.search import BreachError, Loss

_Pair = tuple[Part, Part]


def contest(start: Part, moves: Iterable[Move]) -> int:
    """Returns the number of states, or raises `BreachError`."""
    moves_of = defaultdict[Part, list[Move]](list)
    for move in sorted(moves, key=lambda move: (move.before.number, move.after.number)):
        moves_of[move.before].append(move)
    paths: dict[_Pair, tuple[tuple[int, Move], ...]] = {(start, start): ()}
    frontier = deque(paths)
    while frontier:
        pair = frontier.popleft()
        free = _free(pair)
        for side, part in enumerate(pair):
            for move in (move for move in moves_of[part] if move.available in (None, free)):
                following = (move.after, pair[1]) if side == 0 else (pair[0], move.after)
                path = (*paths[pair], (side, move))
                if flaw := _flaw(move, free, following):
                    steps: list[Move | Loss] = [step for _, step in path]
                    raise BreachError(flaw, steps, ["AB"[side] for side, _ in path])
                if following not in paths:
                    paths[following] = path
                    frontier.append(following)
    return len(paths)


def _free(pair: _Pair) -> int:
    return 1 - sum(part.ledger.held + part.ledger.used for part in pair)


def _flaw(move: Move, free: int, following: _Pair) -> str | None:
    if _free(following) < 0:
        return "the last unit is held or sold twice"
    published = move.turn.published if move.turn and move.available else ()
    if any(isinstance(event, StockReservationFailed) for event in published):
        return f"stock is refused with {free} available"
    return None
