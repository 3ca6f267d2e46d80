"""A wrong plan is refused when it is loaded, in a sentence that names the step and the cure."""

import sys

import pytest
from pydantic import SecretStr

from saga_runtime import (
    CallContext,
    Counters,
    Fact,
    NotYet,
    Pivot,
    Plan,
    PlanError,
    Refusal,
    Refused,
    Step,
    Together,
    Transaction,
    Undo,
    Unwinding,
)
from saga_runtime.app import app_in, member_of


class Asked(Fact): ...


class Held(Fact): ...


class Freed(Undo): ...


class Full(Refused): ...


class Checked(Fact): ...


class Paid(Fact): ...


class Repaid(Undo): ...


class Stray(Fact): ...


class Carded(Fact):
    card: SecretStr | None


class Counted(Fact):
    attempt: int = 3


HOLD, CHECK = Step("rooms", Held, undo=Freed), Step("risk", Checked, undo=None)
PAY = Pivot("billing", Paid)


def stay(*steps, **options):
    return Plan("stay", Asked, *steps, **options)


def check(fact=Checked, service="risk", **options):
    return Step(service, fact, **{"undo": None, **options})


def named(name):
    return type(name, (Fact,), {"__module__": __name__})


def extended_checkout(step):
    [plan] = app_in("checkout").main_plans
    return plan.inserting(step, after=plan.opening)


PLANS = [
    (lambda: Plan("stay", Asked(), HOLD), "its second argument", "a subclass of Fact"),
    (lambda: stay(), "stay", "at least one step"),
    (lambda: stay(HOLD, Together()), "Together", "at least one step"),
    (lambda: stay(Held), "Held", "is not a Step"),
    (lambda: stay(Together(HOLD, Together(CHECK))), "Together", "holds only steps"),
    (lambda: stay(check("Checked")), "risk", "must name a subclass of Fact"),
    (lambda: stay(check(Freed)), "risk", "must name a subclass of Fact"),
    (lambda: stay(check(undo=Stray)), "Checked", "a subclass of Undo"),
    (lambda: stay(check(refusal=Stray)), "Checked", "a subclass of Refused"),
    (lambda: stay(check(refusal=Freed)), "Checked", "a subclass of Refused"),
    (lambda: stay(check(when=False)), "Checked", "a function of the opening fact"),
    (lambda: Plan("My Stay", Asked, HOLD), "'My Stay'", "a-z, 0-9 and _"),
    (lambda: stay(check(service="Risk")), "'Risk'", "a-z, 0-9 and _"),
    (lambda: stay(check(service="console")), "console", "another name"),
    (lambda: stay(check(service="stay")), "Checked", "another name"),
    (lambda: stay(Pivot("rooms", Held), PAY), "Held and Paid", "make one of them a Step"),
    (lambda: stay(Together(HOLD, PAY)), "Paid", "take it out of Together"),
    (lambda: stay(Together(HOLD, check(service="rooms"))), "Held and Checked", "after the other"),
    (lambda: stay(Step("rooms", Held), PAY), "Held", "`undo=None`"),
    (lambda: stay(Step("rooms", Held)), "Held", "`undo=None`"),
    (lambda: stay(HOLD, check(undo=Repaid, replaces=Freed)), "Checked", "risk service's step"),
    (lambda: stay(HOLD, Pivot("rooms", Paid, replaces=Freed)), "Paid", "an undo of its own"),
    (lambda: stay(Pivot("billing", Paid, when=bool)), "Paid", "remove its `when`"),
    (lambda: stay(check(timeout_s=5)), "Checked", "give it to the plan"),
    (lambda: stay(check(signal=True, timeout_s=0)), "Checked", "above 0"),
    (lambda: stay(check(signal=True, timeout_s=1e10)), "Checked", "at most"),
    (lambda: stay(HOLD, timeout_s=-1), "`timeout_s`", "above 0"),
    (lambda: stay(HOLD, timeout_s=0), "`timeout_s`", "above 0"),
    (lambda: stay(HOLD, examples=[Stray()]), "Stray", "facts of its own"),
    (lambda: stay(HOLD, check(Held)), "Held is used twice", "a fact of its own"),
    (lambda: stay(HOLD, check(undo=Freed)), "Freed is used twice", "a fact of its own"),
    (lambda: stay(HOLD, check(named("Held"))), "Held is used twice", "a fact of its own"),
    (lambda: stay(check(named("StayConfirmed"))), "StayConfirmed is used twice", "of its own"),
    (lambda: stay(check(Carded)), "Carded.card", "`Secret`"),
    (lambda: stay(check(Counted)), "Counted.attempt", "another name"),
    (lambda: extended_checkout(check(Counted)), "Counted.attempt", "another name"),
    (lambda: stay(HOLD, earlier=[stay(CHECK)]), "[1]", "a `version` above"),
    (lambda: stay(HOLD, version=2, earlier=[stay(CHECK, version=3)]), "[3]", "`version` above"),
    (lambda: stay(HOLD, version=2, earlier=[Plan("stay", Stray, CHECK)]), "version 1", "same"),
    (lambda: stay(HOLD).inserting(CHECK, after=Stray), "Stray", "has no step"),
    (lambda: stay(HOLD).inserting(Step("risk", Checked), after=Held), "Checked", "`undo=None`"),
]


@pytest.mark.parametrize(("declare", "culprit", "cure"), PLANS)
def test_a_wrong_plan(declare, culprit, cure):
    with pytest.raises(PlanError) as refused:
        declare()
    assert culprit in str(refused.value)
    assert cure in str(refused.value)


def unannotated(): ...
def two_steps() -> Held | Checked: ...
def may_give_none() -> Held | None: ...
def only_refuses() -> Refusal: ...
def unreadable() -> Nowhere: ...  # noqa: F821
def stray() -> Stray: ...
def untyped_parameter(asked) -> Held: ...
def takes_text(name: str) -> Held: ...
def takes_either(fact: Asked | Checked) -> Held: ...
def takes_by_position(asked: Asked, /) -> Held: ...
def takes_many(*asked: Asked) -> Held: ...
async def two_contexts(call: CallContext, db: Transaction) -> Held: ...
async def async_for_nothing(counters: Counters) -> Held: ...
def blocking_call(call: CallContext) -> Held: ...
def blocking_sql(db: Transaction) -> Held: ...
async def sql_that_waits(db: Transaction) -> Held | NotYet: ...
def signal() -> Checked: ...
def takes_why(why: Unwinding) -> Held: ...
def takes_a_later_fact(paid: Paid) -> Held: ...
def may_take_a_later_fact(paid: Paid | None) -> Held: ...
def takes_its_own(held: Held) -> Held: ...
def takes_a_siblings(checked: Checked) -> Held: ...
def takes_an_optional_fact(held: Held) -> Paid: ...
def gives_anothers_refusal() -> Paid | Full: ...
def undo_gives_a_refusal() -> Freed | Full: ...


HANDLERS = [
    (unannotated, "which one step or undo it performs"),
    (two_steps, "which one step or undo it performs"),
    (may_give_none, "which one step or undo it performs"),
    (only_refuses, "which one step or undo it performs"),
    (unreadable, "'Nowhere' is not defined"),
    (stray, "Stray, which is no step or undo of the plan stay: add it"),
    (untyped_parameter, "`asked`: annotate it"),
    (takes_text, "`name`: annotate it"),
    (takes_either, "`fact`: annotate it"),
    (takes_by_position, "`asked` by name"),
    (takes_many, "`asked` by name"),
    (two_contexts, "split the step"),
    (async_for_nothing, "make it a plain `def`"),
    (blocking_call, "must be `async def`"),
    (blocking_sql, "must be `async def`"),
    (sql_that_waits, "only a provider call can answer NotYet"),
    (signal, "Checked is a signal"),
    (takes_why, "only an undo has: remove it"),
    (takes_a_later_fact, "needs Paid, which does not exist by then: move its step earlier"),
    (may_take_a_later_fact, "needs Paid, which does not exist by then"),
    (takes_its_own, "needs Held, which does not exist by then"),
    (takes_a_siblings, "needs Checked, which does not exist by then"),
    (takes_an_optional_fact, "annotate it `Held | None`"),
    (gives_anothers_refusal, "give the step `refusal=Full`"),
    (undo_gives_a_refusal, "return a Refusal"),
]


@pytest.fixture
def plan():
    hold = Step("rooms", Held, undo=Freed, refusal=Full, when=bool)
    return stay(Together(hold, check(signal=True)), PAY)


@pytest.mark.parametrize(("handler", "cure"), HANDLERS, ids=[h.__name__ for h, _ in HANDLERS])
def test_a_wrong_handler(plan, handler, cure):
    with pytest.raises(PlanError) as refused:
        plan.performs(handler)
    assert handler.__name__ in str(refused.value)
    assert cure in str(refused.value)
    assert plan.handlers == {}


def hold(asked: Asked) -> Held | Full: ...
def free(held: Held, why: Unwinding) -> Freed | Refusal: ...
async def pay(held: Held | None, *, checked: Checked, call: CallContext) -> Paid | NotYet: ...


def test_each_step_and_undo_needs_exactly_one_handler(plan):
    for handler, service, fact in (
        (hold, "rooms", "Held"),
        (free, "rooms", "Freed"),
        (pay, "billing", "Paid"),
    ):
        with pytest.raises(
            PlanError, match=f"{fact}, of the {service} service, has no handler: write"
        ):
            member_of(plan, service)
        plan.performs(handler)
    assert [member_of(plan, service).service for service in plan.services] == plan.services
    with pytest.raises(PlanError, match="Held has two handlers, hold and hold: keep one"):
        plan.performs(hold)


def test_a_handler_must_suit_every_version_that_it_serves():
    second = stay(CHECK, PAY, version=2, earlier=[stay(HOLD, PAY)])
    second.performs(pay_once_checked)
    with pytest.raises(PlanError, match="pay_once_checked, for Paid in version 1, needs Checked"):
        member_of(second, "billing")


def pay_once_checked(checked: Checked) -> Paid: ...


def test_two_plans_of_an_app_cannot_share_a_name(monkeypatch):
    module = type(sys)("two_plans")
    module.__spec__ = sys.modules["json"].__spec__
    module.first, module.second = stay(HOLD), Plan("visit", Stray, HOLD)
    monkeypatch.setitem(sys.modules, "two_plans", module)
    with pytest.raises(PlanError, match="stay and visit, use the name Held: rename one"):
        app_in("two_plans")


def test_the_checkout_comes_first_however_an_app_imports_its_plans(monkeypatch):
    module = type(sys)("any_order")
    module.__spec__ = sys.modules["json"].__spec__
    module.refund, module.other = app_in("checkout").plans[1], stay(HOLD)
    module.extended = extended_checkout(CHECK)
    monkeypatch.setitem(sys.modules, "any_order", module)
    assert [plan.name for plan in app_in("any_order").plans] == ["order", "stay", "refund"]
