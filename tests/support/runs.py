"""The checkout in the test kit: once with nothing wrong, and once for each thing that can be."""

from saga_runtime.decision import Refusal, Role
from saga_testing import Saga, an_order


def checkout_runs(books):
    order, calls = an_order("A"), [call for book in books for call in book.calls.values()]
    for stock in (None, {}):
        (saga := Saga(stock=stock)).place(order)
        yield saga
    for call in calls:
        for refusal in (outcome for outcome in call.outcomes if isinstance(outcome, Refusal)):
            (saga := Saga()).answer(call, refusal)
            saga.place(order)
            yield saga
    for pivot in (call for call in calls if call.role is Role.PIVOT):
        for is_cancelled in (True, False):
            (saga := Saga()).answer(pivot, after_s=order.timeout_s + 1)
            saga.place(order)
            if is_cancelled:
                saga.cancel()
            saga.advance(order.timeout_s + 1)
            yield saga
