"""The checkout on the kit's simulator, with nothing delivered or answered until a test says so."""

from collections import Counter

from checkout import SERVICES, checkout
from order_svc.state import Cancel, Place
from saga_runtime.app import member_of
from saga_runtime.decision import DeadlinePassed, Refusal
from saga_testing.simulator import Simulator
from saga_testing.turn import Answer

BOOKS = [member_of(checkout, service).rules for service in SERVICES]


class Simulation(Simulator):
    def __init__(self, stock):
        super().__init__(BOOKS, stock)
        self.in_transit = []  # (service, event)
        self.delivered = []
        self.log = []
        self.succeeded = Counter()  # the providers' own books: (order id, call name)

    def apply(self, service, order_id, message):
        for event in super().apply(service, order_id, message).published:
            self.log.append(event)
            self.in_transit += [(reader, event) for reader in self.readers(event)]

    resolve = apply

    def state(self, service, order_id):
        return self.row(service, order_id).state

    def place(self, created, driver="choreography"):
        self.apply("order", created.order_id, Place(created, "fingerprint", driver=driver))

    def cancel(self, order_id):
        self.apply("order", order_id, Cancel())

    def expire(self, service, order_id, age_s=float("inf")):
        self.apply(service, order_id, DeadlinePassed(age_s))

    def deliver(self, service, event):
        self.delivered.append((service, event))
        self.apply(service, event.order_id, event)

    def open_calls(self):
        return [(s, key) for s, rows in self.rows.items() for key, row in rows.items() if row.call]

    def answer(self, service, order_id, refuse=False):
        call = self.row(service, order_id).call
        refusals = [each for each in call.outcomes if refuse and isinstance(each, Refusal)]
        self.succeeded[order_id, type(call).__name__] += not refusals
        self.apply(service, order_id, Answer((refusals or call.outcomes)[0]))

    def run_calmly(self):
        """No more faults: everything is delivered, and deadlines fire only when all is quiet."""
        for _ in range(1000):
            if self.in_transit:
                self.deliver(*self.in_transit.pop(0))
            elif calls := self.open_calls():
                self.answer(*calls[0])
            elif self.deadlines:
                for key in list(self.deadlines):
                    self.expire(*key)
            else:
                return
        raise AssertionError("the sagas never end")

    def snapshot(self):
        states = [row.state for rows in self.rows.values() for row in rows.values()]
        return states, len(self.log), dict(self.on_hand), dict(self.reserved)

    def prune_step_logs(self):
        for rows in self.rows.values():
            for row in rows.values():
                row.steps = {step for step in row.steps if "#" in step}

    def replay_log(self):
        for delivery in self.delivered[:]:
            self.deliver(*delivery)
