"""Scenarios for plans other than the checkout."""

import pytest

from saga_lab.scenarios.files import load_scenarios
from saga_runtime.app import app_in
from saga_runtime.errors import UserError
from tests.support.system import deployed, saga

WRONG = """
title = "It expects another fact"
[[step]]
do = "start"
saga_id = "T-1"
fields = { flight = "AB2" }
without = ["hotel"]
[[step]]
do = "expect"
saga_id = "T-1"
facts = { RoomHeld = {} }
"""


async def test_a_plan_with_no_files_plays_its_examples_and_a_wrong_outcome_fails(infra, tmp_path):
    (wrong := tmp_path / "wrong.toml").write_text(WRONG)
    async with deployed(infra, tmp_path, {"SAGA_APP": "examples.travel"}) as system:
        await system.run_all()
        done = await system.saga("scenario", "travel-example-1", wrong)
    assert done.code == 1, done.out + done.err
    assert "step 2 (expect): facts is {}, not {'RoomHeld': {}}" in done.out
    assert "1 passed, 1 failed" in done.out


async def test_real_handlers_are_not_run_on_a_stack_that_is_not_local():
    settings = {"SAGA_APP": "examples.travel", "SAGA_KAFKA_BOOTSTRAP": "127.0.0.2:1"}
    done = await saga("scenario", env=settings)
    assert done.code == 2
    assert "this starts real travel sagas" in done.err


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ('do = "place"', "step 1: `do` must be one of: cancel, expect,"),
        ('do = "stop"\nservice = "shipping"', "step 1 stop service: .*choose from travel, flights"),
        ('do = "expect"\nsaga_id = "T"', "it expects nothing"),
    ],
)
def test_a_step_that_the_app_cannot_play_is_refused(tmp_path, step, message):
    (file := tmp_path / "bad.toml").write_text(f'title = "Bad"\n[[step]]\n{step}')
    with pytest.raises(UserError, match=message):
        load_scenarios(app_in("examples.travel"), [str(file)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("app", "driver", "passed"),
    [
        ("checkout", "orchestration", 11),
        ("examples.payout", "choreography", 3),
        ("examples.payout", "orchestration", 3),
        ("examples.loyalty", "choreography", 11),
    ],
)
async def test_the_demo_plays_an_apps_own_files(app, driver, passed):
    done = await saga("--app", app, "demo", env={"SAGA_DRIVER": driver}, timeout_s=300)
    assert done.code == 0, done.out + done.err
    assert f"{passed} passed, 0 failed" in done.out
