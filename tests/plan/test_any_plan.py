"""The protocol keeps the guarantees for any plan, and the verifier says what a plan lacks."""

import pytest

from saga_plan.verify.verdict import verify
from saga_runtime import Fact, Plan, PlanError, Step
from saga_runtime.app import app_in
from saga_runtime.facts import DRIVERS
from tests.plan.generated import (
    EVERY_CONSTRUCT,
    WIDEST,
    Begun,
    checkout_with_a_last_step,
    plan_of,
    random_text,
    upgraded,
)


@pytest.fixture(params=DRIVERS)
def assert_sound(request):
    def check(plan, effort):
        result = verify(plan, effort=effort, driver=request.param)
        assert (result.flaws, result.breach and result.breach.what) == ([], None)
        assert result.states

    return check


@pytest.mark.parametrize("text", EVERY_CONSTRUCT)
def test_each_construct(assert_sound, text):
    assert_sound(plan_of(text), effort=0.01)


def test_each_version():
    result = verify(upgraded(plan_of("a plain undo > b call > c plain pivot takes")), effort=0)
    assert (result.ok, len(result.depths)) == (True, 2)


def test_a_handler_keeps_its_kind_from_version_to_version():
    with pytest.raises(PlanError, match="give the new step a new fact"):
        verify(upgraded(plan_of("a plain undo > b call pivot")))


@pytest.mark.parametrize(
    "text",
    [
        "b sql undo replaced > a plain > a call undo + b sql undo replaces",
        "a call undo > a sql pivot > a sql undo",
        "a sql pivot undo > a call + b plain",
    ],
    ids=[
        "a replaced undo beside another",
        "an undo after a final pivot",
        "a final step to undo past",
    ],
)
def test_a_rare_combination(assert_sound, text):
    assert_sound(plan_of(text), effort=0)


@pytest.mark.parametrize("seed", range(8))
def test_a_small_plan(assert_sound, seed):
    assert_sound(plan_of(random_text(seed, most_steps=3)), effort=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("text", [*(random_text(seed, most_steps=6) for seed in range(12)), WIDEST])
def test_a_large_plan(assert_sound, text):
    assert_sound(plan_of(text), effort=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["travel", "payout", "loyalty", "charge_first"])
def test_an_example(assert_sound, name):
    assert_sound(app_in(f"examples.{name}").plans[0], effort=1)


class Checked(Fact): ...


def check() -> Checked:
    return Checked()


@pytest.mark.slow
def test_the_checkout_with_a_step_after_its_last(assert_sound):
    assert_sound(checkout_with_a_last_step(), effort=0)


def test_a_step_that_no_example_reaches_fails():
    step = Step("desk", Checked, undo=None, when=lambda begun: begun.units > 5)
    (plan := Plan("rare", Begun, step, examples=[Begun(units=1)])).performs(check)
    assert verify(plan).flaws == [
        "Checked, of the desk service, is never reached:"
        " add a Begun that leads there to the plan's `examples`"
    ]


def test_a_missing_handler_fails():
    with pytest.raises(PlanError, match="Checked, of the desk service, has no handler"):
        verify(Plan("bare", Begun, Step("desk", Checked, undo=None)))


def test_a_route_that_no_example_takes_is_explored():
    class Filed(Fact): ...

    first = Step("desk", Checked, undo=None, when=lambda begun: begun.units > 0)
    plan = Plan("careless", Begun, first, Step("archive", Filed, undo=None))
    plan.performs(check)

    @plan.performs
    def file(checked: Checked | None) -> Filed:
        return Filed(saga_id=checked.saga_id)

    result = verify(plan)
    assert (result.breached, result.breach.what.endswith(", in file")) == ("without Checked", True)


def test_a_bare_refusal_cannot_stand_for_one_with_fields():
    plan = plan_of("a signal own > b call pivot")
    refusal = plan.steps[0].refusal
    with pytest.raises(PlanError, match=r"Checked can time out, and then nothing fills S1Denied"):
        Plan("x", Begun, Step("a", Checked, undo=None, refusal=refusal, signal=True, timeout_s=5))
