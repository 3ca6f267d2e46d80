"""The checkout, with a step of a user's own before the stock is reserved."""

from events import OrderCreated
from events.plan import checkout
from saga_runtime import Fact, Step, Undo


class Wrapped(Fact): ...


class Unwrapped(Undo): ...


wrapped = checkout.inserting(Step("wrapping", Wrapped, undo=Unwrapped), after=OrderCreated)


@wrapped.performs
def wrap(order: OrderCreated) -> Wrapped:
    return Wrapped()


@wrapped.performs
def unwrap(done: Wrapped) -> Unwrapped:
    return Unwrapped()
