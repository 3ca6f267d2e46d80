"""A state of one saga is each service's part, and the set of deliveries still under way."""

from functools import cache
from operator import attrgetter

from saga_plan.verify.moves import Move, Part

# The parts, in the order of the rulebooks, and a bit for each delivery under way.
State = tuple[tuple[Part, ...], int]
# Whose move it is, the move, and the bit of the delivery that it uses up, if any.
Step = tuple[int, Move, int]

_mishaps_of = attrgetter("mishaps")


@cache
def bits(under_way: int) -> tuple[int, ...]:
    if not under_way:
        return ()
    highest = under_way.bit_length() - 1
    return (*bits(under_way ^ 1 << highest), highest)


def mishaps_in(state: State) -> int:
    return sum(map(_mishaps_of, state[0]))


def after(state: State, step: Step) -> State:
    index, move, used = step
    parts = list(state[0])
    parts[index] = move.after
    return tuple(parts), state[1] & ~used | move.sends
