"""For any plan and any history, a row's image and the topic's facts give back the row."""

import random
from collections import defaultdict
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from checkout import checkout
from saga_ops.recovery.rebuilding import count_changes, lost_signals, rebuilt
from saga_runtime.decision import DeadlinePassed, Refusal
from saga_runtime.errors import RefusedError
from saga_runtime.facts import DRIVERS
from saga_runtime.protocol.rows import Cancel, Signal
from saga_runtime.protocol.samples import sample_of
from saga_runtime.resolutions import Abandon, MarkDone, Retry
from saga_testing import an_order
from saga_testing.plans import app_of, with_id
from saga_testing.simulator import Simulator
from saga_testing.turn import Answer
from tests.plan.generated import EVERY_CONSTRUCT, plan_of


class World(Simulator):
    """One saga, with each service reading the topic in order, and at its own pace."""

    def __init__(self, plan, rng):
        self.members = {name: app_of(plan).member(plan, name) for name in plan.services}
        counters = ["SKU-77", *(step.name for step in plan.steps)]
        super().__init__([m.rules for m in self.members.values()], dict.fromkeys(counters, 5))
        self.plan, self.rng, self.topic, self.read = plan, rng, [], defaultdict(int)
        self.past = {name: [(self.row(name, "A").state, {})] for name in plan.services}

    def take(self, service, message):
        turn = self.apply(service, "A", message)
        counted = dict(self.past[service][-1][1])
        for name, (held, total) in turn.counters.items():
            counted[name] = tuple(
                map(sum, zip(counted.get(name, (0, 0)), (held, total), strict=True))
            )
        self.topic += turn.published
        if turn.published:
            self.check(self.members[service], turn.row.state, counted, turn.published[-1])
        self.past[service].append((turn.row.state, counted))

    def check(self, member, row, counted, event):
        backup, counted_then = self.rng.choice(self.past[member.service])
        image = from_json(to_json(member.rules.image_of(row)))
        turn = rebuilt(member, backup, image, event.saga_terms, self.find, age_s=0)
        lost = {f"posted {name}" for name in lost_signals(image, turn.row)}
        assert set(turn.row.facts or ()) == set(row.facts or ()) - lost
        unkept = {"facts": None, "client_secret": None}
        assert vars(turn.row) | unkept == vars(row) | unkept
        assert bool(turn.deadline_s) == row.is_open
        changes = count_changes(member, backup, turn.row)
        for name in {*counted, *changes}:
            then, change = counted_then.get(name, (0, 0)), changes.get(name, (0, 0))
            assert (then[0] + change[0], then[1] + change[1]) == counted.get(name, (0, 0))

    def find(self, label):
        return next((fact for fact in self.topic if fact.saga_label == label), None)

    def move(self):
        rng, service = self.rng, self.rng.choice(self.plan.services)
        roll, row = rng.random(), self.row(service, "A")
        signals = [s for s in self.plan.steps if s.signal and s.service == service]
        if roll < 0.01:
            self.take(self.plan.name, Cancel())
        elif roll < 0.04 and (service, "A") in self.deadlines:
            self.take(service, DeadlinePassed(rng.choice([10, 10**9])))
        elif roll < 0.3 and row.state.escalation and not row.call and service != self.plan.name:
            with suppress(RefusedError, ValidationError):
                self.take(service, rng.choice([Retry(), Abandon(), MarkDone()]))
        elif roll < 0.2 and signals:
            step = rng.choice(signals)
            is_refused = rng.random() < 0.2 and not step.refusal
            outcome = Refusal("no") if is_refused else sample_of(step.fact, ())
            self.take(service, Signal(step.name, outcome))
        elif roll < 0.6 and row.call:
            outcomes = row.call.outcomes
            self.take(service, Answer(rng.choice(outcomes) if rng.random() < 0.3 else outcomes[0]))
        elif self.read[service] < len(self.topic):
            event = self.topic[self.read[service]]
            self.read[service] += 1
            if service in self.readers(event):
                self.take(service, event)


@pytest.mark.parametrize("text", ["the checkout", *EVERY_CONSTRUCT])
def test_a_row_is_rebuilt_from_any_backup(text):
    plan = checkout if text == "the checkout" else plan_of(text)
    opening = an_order() if plan is checkout else with_id(plan.examples[0])

    @settings(max_examples=150 if plan is checkout else 25)
    @given(seed=st.integers(0, 2**32), driver=st.sampled_from(DRIVERS))
    def check(seed, driver):
        world = World(plan, random.Random(seed))
        world.take(plan.name, world.members[plan.name].start_request(opening, "f", driver=driver))
        for _ in range(200):
            world.move()

    check()
