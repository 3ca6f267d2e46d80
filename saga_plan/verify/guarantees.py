"""The guarantees, as checks on one order's parts. Each returns what is wrong, or None."""

from collections.abc import Sequence

from order_svc.state import Order, Saga, Status
from payment_svc.calls import Capture
from saga_plan.verify.parts import Move, Part
from saga_runtime.decision import Role
from saga_runtime.settings import SERVICES
from shipping_svc.calls import BuyLabel


def check_move(move: Move) -> str | None:
    was, now = move.before.row.state, move.after.row.state
    if move.flaw or not isinstance(was, Order):
        return move.flaw
    if was.status not in (None, Status.PENDING, now.status):
        return f"the order goes from {was.status} to {now.status}"
    if not was.is_open and was != now:
        return f"the order changes after its saga is {was.saga}"
    return None


def check_state(parts: Sequence[Part], approvals_owed: bool) -> str | None:
    order: Order = parts[0].row.state
    _, inventory, payment, shipping, *_ = parts
    if order.is_open and not parts[0].has_deadline:
        return "the saga is running with no deadline"
    for part in parts[1:]:
        if flaw := _check_part(part, order):
            return f"{part.book.service} {flaw}"
    if approvals_owed and _has_tried(payment, Capture):
        return "the payment is captured without every approval"
    if order.status is not Status.CONFIRMED:
        if _has_tried(shipping, BuyLabel) or inventory.ledger.used:
            return f"the order is {order.status}, but it is dispatched or its stock is sold"
    elif not order.is_abandoned:
        if Capture not in payment.ledger.standing:
            return "the order is confirmed, but not paid for"
        if inventory.ledger.held + inventory.ledger.used != 1:
            return "the order is confirmed, but its stock is neither held nor sold"
    return None if order.is_open else _check_ending(order, parts[1 : len(SERVICES)])


def check_rest(parts: Sequence[Part]) -> str | None:
    """When nothing more will happen. The order does not wait for a participant of the user's."""
    is_completed = parts[0].row.state.saga is Saga.COMPLETED
    for part in parts[1:]:
        is_own = part.book.service in SERVICES
        if (escalation := part.row.state.escalation) and is_own:
            return f"the saga has ended, but {part.book.service} stays escalated: {escalation}"
        if not (is_own or is_completed or escalation) and (holds := _holds(part)):
            return f"the order is undone, but {part.book.service} keeps {holds} and tells nobody"
    return None


def _check_part(part: Part, order: Order) -> str | None:
    call, state = part.row.call, part.row.state
    if call and call.role is Role.IRREVERSIBLE and order.status is Status.PENDING:
        return f"calls {type(call).__name__}, an irreversible step, before the pivot"
    is_watched = part.has_deadline or call or state.escalation
    if state.is_open and not is_watched and (holds := _holds(part)):
        return f"holds {holds} with no deadline"
    return None


def _check_ending(order: Order, participants: Sequence[Part]) -> str | None:
    inventory, _, shipping = participants
    for part in participants:
        if call := part.row.call:
            return f"the saga is {order.saga} while {type(call).__name__} is unsettled"
    if order.saga is Saga.COMPLETED:
        if BuyLabel not in shipping.ledger.done or inventory.ledger.used != 1:
            return "the saga is COMPLETED, but it is not dispatched or its stock is not sold"
        return None
    for part in participants:
        if kept := _holds(part, Role.PIVOT, Role.IRREVERSIBLE) or (
            "stock" if part.ledger.used else ""
        ):
            return f"the saga is {order.saga}, but {part.book.service} has not undone {kept}"
    return None


def _holds(part: Part, *also: Role) -> str:
    calls = [call.__name__ for call in part.ledger.standing if call.role in (Role.HOLD, *also)]
    return ", ".join(sorted(calls) + (["its units"] if part.ledger.held else []))


def _has_tried(part: Part, call: type) -> bool:
    return isinstance(part.row.call, call) or call in part.ledger.done
