"""A user's participant, with events, requests and calls of its own, under the plan's tools."""

import runpy

import pytest

from checkout import checkout
from saga_plan.asyncapi import asyncapi
from saga_plan.verify.verdict import verify
from saga_runtime.app import app_in
from saga_testing import Saga, an_order, given
from tests.support.system import saga

HEAD = """
from dataclasses import dataclass
from typing import Any, Never

from events import *
from saga_runtime.decision import *
from saga_runtime.resolutions import *
from saga_runtime.rulebook import Rulebook

@dataclass(frozen=True, kw_only=True)
class Account(State):
    step: int = 0
    note: Any = None

    @property
    def is_open(self):
        return self.step == 1

rules = Rulebook("loyalty", Account)
"""
EARNS = """
class PointsEarned(Event):
    points: int

@rules.on()
def earn(event: OrderConfirmed, account: Account) -> Decision[Account, PointsEarned]:
    if account.step:
        return Decision(account)
    return Decision(replace(account, step=2), PointsEarned(order_id=event.order_id, points=7))
"""
REDEEMS = """
@dataclass(frozen=True)
class Redeem:
    points: int

@rules.on()
def redeem(request: Redeem, account: Account) -> Decision[Account, Never]:
    return Decision(account)
"""
EXAMPLES = """points: int

    @classmethod
    def examples(cls, order):
        return [cls(order.amount_minor)]
"""
ONLY_FOR_THE_RICH = """
class Greeted(Event): ...

@rules.on()
def greet(order: OrderCreated, account: Account) -> Decision[Account, Greeted]:
    if account.step or order.amount_minor < 10**6:
        return Decision(account)
    return Decision(replace(account, step=2), Greeted(order_id=order.order_id))
"""
KEEPS_A_TUPLE = """
@rules.on()
def keep(_: OrderConfirmed, account: Account) -> Decision[Account, Never]:
    return Decision(replace(account, note=(1, 2)))
"""
CALLS_WITH_A_TUPLE = """
@dataclass(frozen=True)
class Credit(Call):
    outcomes = (True,)
    lines: Any = None

@rules.on()
def credit(_: OrderConfirmed, account: Account) -> Decision[Account, Credit]:
    if account.step:
        return Decision(account)
    return Decision(replace(account, step=2), Credit(lines=(1, 2)))

@rules.on()
def credited(_: bool, account: Account) -> Decision[Account, Never]:
    return Decision(account)
"""
REFUSES_ALL = """
@rules.on()
def screen(_: OrderCreated, account: Account) -> Decision[Account, OrderApproved | OrderRefused]:
    if account.step:
        return Decision(account)
    why = Unwinding(reason="no")
    refusal = OrderRefused(order_id=account.order_id, participant="loyalty", unwinding=why)
    return Decision(replace(account, step=2), refusal)
"""
REVIEWS_BY_HAND = """
@rules.on()
def wait(_: OrderCreated, account: Account) -> Decision[Account, Never]:
    if account.step:
        return Decision(account)
    return Decision(replace(account, step=1), deadline_s=60)

@rules.on()
def ask(_: DeadlinePassed, account: Account) -> Decision[Account, Never]:
    return Decision(replace(account, escalation="review this order"))

@rules.on()
def approve(_: MarkDone, account: Account) -> Decision[Account, OrderApproved]:
    approval = OrderApproved(order_id=account.order_id, participant="loyalty")
    return Decision(replace(account, step=2, escalation=None), approval)
"""


def write(folder, code):
    (folder / "loyalty").mkdir(exist_ok=True)
    (file := folder / "loyalty/__init__.py").write_text(HEAD + code)
    return file


def load(folder, code):
    return runpy.run_path(write(folder, code))["rules"]


def test_the_kit_and_the_plan_know_its_own_event(tmp_path):
    rules = load(tmp_path, EARNS)
    (whole := Saga(rules)).place(an_order())
    [earned] = [each for each in whole.log if each.service == "loyalty"]
    assert earned.effect.points == 7
    given(rules).when(earned.cause).then(earned.effect)
    assert "PointsEarned" in asyncapi(app_in("checkout"), [rules])["components"]["messages"]


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        (REDEEMS, "loyalty's rule redeem is never reached by Redeem: list it in"),
        pytest.param(ONLY_FOR_THE_RICH, "loyalty never gives Greeted", marks=pytest.mark.slow),
        ("", "loyalty has no rules"),
        (KEEPS_A_TUPLE, "loyalty stores Account.note = (1, 2), and reads it back as [1, 2]"),
        (CALLS_WITH_A_TUPLE, "loyalty stores Credit.lines = (1, 2), and reads it back as [1, 2]"),
        (REFUSES_ALL, "no sample order completes"),
    ],
    ids=["a rule", "an effect", "no rules", "a state", "a call", "refuses all"],
)
def test_what_is_unreached_or_unsound_fails(tmp_path, code, complaint):
    result = verify(checkout, load(tmp_path, code))
    assert not result.ok
    assert complaint in (result.breach.what if result.breach else result.flaws[0])


async def test_the_command_fails_on_an_unreached_rule(tmp_path):
    write(tmp_path, REDEEMS)
    done = await saga("verify", "loyalty", env={}, cwd=tmp_path)
    assert (done.code, "hold" in done.out, "never reached" in done.out) == (1, False, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [EARNS + REDEEMS.replace("points: int\n", EXAMPLES), REVIEWS_BY_HAND],
    ids=["an event and a request", "a timer and an operator"],
)
def test_a_sound_one_passes(tmp_path, code):
    result = verify(checkout, load(tmp_path, code))
    assert (result.flaws, result.breach and result.breach.what) == ([], None)


async def test_its_own_events_are_compatible_only_with_what_it_has_committed(tmp_path):
    async def contracts(verb):
        env = {"PYTHONDONTWRITEBYTECODE": "1"}  # the edit below keeps the file's size
        done = await saga("contracts", verb, "loyalty", env=env, cwd=tmp_path)
        return done.code, done.out

    write(tmp_path, EARNS)
    code, said = await contracts("check")
    assert (code, "Compatible" in said) == (1, False)
    assert "Not checked: PointsEarned of loyalty" in said
    assert "`saga contracts update loyalty`" in said

    assert await contracts("update") == (0, f"Wrote {tmp_path}/loyalty/released/schemas.json\n")
    code, said = await contracts("check")
    assert (code, said.endswith("built-in events; PointsEarned of loyalty.\n")) == (0, True)

    write(tmp_path, EARNS.replace("points: int", "points: str"))
    for verb in ("update", "check"):
        code, said = await contracts(verb)
        assert (code, "PointsEarned.points was integer, and is now string" in said) == (1, True)
