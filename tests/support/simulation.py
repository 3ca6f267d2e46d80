"""Whole sagas in memory, on the production rules and batch code, in any order that a seed picks."""

from collections import Counter

import events
from inventory_svc.rules import rules as inventory
from order_svc.rules import rules as order
from order_svc.state import Cancel, Place
from payment_svc import calls as gateway
from payment_svc.rules import rules as payment
from saga_runtime.engine.batch import Batch, Row
from saga_runtime.engine.inputs import CallResult, Delivery, RawRecord, Request, Timeout
from shipping_svc import calls as carrier
from shipping_svc.rules import rules as shipping

RULES = {book.service: book for book in (order, inventory, payment, shipping)}
# Each call's success, then its refusal.
OUTCOMES = {
    gateway.Authorize: [gateway.Authorized("ref"), gateway.Declined("no")],
    gateway.Capture: [gateway.Captured(), gateway.CaptureRefused("no")],
    gateway.Void: [gateway.Undone(), gateway.UndoRefused("no")],
    gateway.Refund: [gateway.Undone(), gateway.UndoRefused("no")],
    carrier.Book: [carrier.Booked("ref"), carrier.BookingRefused("no")],
    carrier.Release: [carrier.Released()],
    carrier.BuyLabel: [carrier.LabelBought("code"), carrier.LabelRefused("no")],
}
NO_RECORD = RawRecord("", 0, 0, None, None, ())


class Simulation:
    def __init__(self, stock):
        self.on_hand, self.reserved = Counter(stock), Counter()
        self.rows = {service: {} for service in RULES}
        self.in_transit = []  # (service, event)
        self.delivered = []
        self.log = []
        self.deadlines = {}  # the keys are (service, order id)
        self.succeeded = Counter()  # the providers' own books: (order id, call name)

    def state(self, service, order_id):
        return self._row(service, order_id).state

    def place(self, created):
        self._apply("order", Request(created.order_id, Place(created, "fingerprint")))

    def cancel(self, order_id):
        self._apply("order", Request(order_id, Cancel()))

    def resolve(self, service, order_id, resolution):
        self._apply(service, Request(order_id, resolution))

    def deliver(self, service, event):
        self.delivered.append((service, event))
        self._apply(service, Delivery(event.order_id, event, NO_RECORD))

    def open_calls(self):
        return [(s, key) for s, rows in self.rows.items() for key, row in rows.items() if row.call]

    def answer(self, service, order_id, refuse=False):
        call = self._row(service, order_id).call
        outcome = OUTCOMES[type(call)][-refuse]
        self.succeeded[order_id, type(call).__name__] += outcome is OUTCOMES[type(call)][0]
        self._apply(service, CallResult(order_id, outcome, call))

    def expire(self, service, order_id):
        self._apply(service, Timeout(order_id, self._row(service, order_id).version))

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

    def _row(self, service, order_id):
        return self.rows[service].setdefault(order_id, Row(RULES[service].state(order_id=order_id)))

    def _apply(self, service, item):
        available = {sku: units - self.reserved[sku] for sku, units in self.on_hand.items()}
        rows = {item.order_id: self._row(service, item.order_id)}
        batch = Batch(RULES[service], rows, available if service == "inventory" else {})
        batch.apply(item)
        for sku, (held, total) in batch.counters.items():
            self.reserved[sku] += held
            self.on_hand[sku] += total
        for order_id, change in batch.changes.items():
            if change.deadline_changed:
                self.deadlines.pop((service, order_id), None)
            if change.deadline_s:
                self.deadlines[service, order_id] = change.deadline_s
        for envelope in batch.outbox:
            event = getattr(events, envelope.type).model_validate_json(envelope.payload)
            self.log.append(event)
            self.in_transit += [(s, event) for s in RULES if envelope.type in RULES[s].events]
