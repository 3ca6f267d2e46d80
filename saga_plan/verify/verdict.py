"""Runs every check, and says what was explored."""

from dataclasses import dataclass, field

from rich.table import Table
from rich.text import Text

from events import Event
from saga_plan.declared import Books, flaws, steps
from saga_plan.samples import sample_orders
from saga_plan.verify.contest import contest
from saga_plan.verify.parts import Move
from saga_plan.verify.search import BreachError, Loss, Search, TooManyStatesError
from saga_runtime.decision import DeadlinePassed
from saga_runtime.errors import UserError
from saga_runtime.settings import SERVICES
from saga_testing.turn import Answer

BOUNDS = (
    "any refusals, a cancellation or a time-out, and at most one mishap: a lost delivery, a"
    " repeated verdict, a participant's deadline, or a refused undo or irreversible step. After a"
    " mishap, a decided order and any added participant take their events promptly. From every"
    " state, the saga must be able to end."
)
_MAX_STATES = 5_000_000


@dataclass
class Result:
    states: int = 0
    contested_states: int = 0
    flaws: list[str] = field(default_factory=list)
    breach: BreachError | None = None
    unexplored: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.flaws and not self.breach


def verify(books: Books) -> Result:
    result = Result(flaws=list(flaws(books)))
    if result.flaws:
        return result
    seen: set[tuple[str, type]] = set()
    try:
        for order in sample_orders(books):
            search = Search(books, order, _MAX_STATES)
            try:
                search.run()
            finally:
                result.states += search.states
            inventory = search.parts.fresh(books[1])
            stock_moves = [move for move in search.moves if move.before.book is books[1]]
            result.contested_states += contest(inventory, stock_moves)
            seen |= {(m.before.book.service, type(e)) for m in search.moves for e in _effects(m)}
    except BreachError as breach:
        result.breach = breach
        return result
    except TooManyStatesError:
        raise UserError(
            f"there are over {_MAX_STATES:,} states: does a rule count or collect without end?"
        ) from None
    declared = {(s.service, effect): None for s in steps(books) for effect in s.effects}
    result.unexplored = [
        f"{service} never gave {effect.__name__}: add an order that leads there to `sample_orders`"
        for service, effect in declared
        if (service, effect) not in seen and service not in SERVICES
    ]
    return result


def as_trace(breach: BreachError) -> Table:
    table = Table("", "order", "service", "on", "publishes or calls", box=None, header_style="dim")
    for number, step in enumerate(breach.path):
        order_id = breach.orders[number] if breach.orders else "A"
        table.add_row(str(number + 1), order_id, *map(Text, _cells(step)))
    return table


def _cells(step: Move | Loss) -> tuple[str, str, str]:
    if isinstance(step, Loss):
        return step.reader, f"{step.event.step} is lost", ""
    match step.message:
        case Event() as event:
            on = event.step + ("" if step.available is None else f" ({step.available} available)")
        case Answer(outcome):
            on = f"answer {type(outcome).__name__}"
        case DeadlinePassed():
            on = "⏱ deadline"
        case request:
            on = f"request {type(request).__name__}"
    effects = (e.step if isinstance(e, Event) else f"{type(e).__name__}()" for e in _effects(step))
    return step.before.book.service, on, ", ".join(effects)


def _effects(move: Move) -> tuple[object, ...]:
    return move.turn.effects if move.turn else ()
