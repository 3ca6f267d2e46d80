"""Apps that take turns in the folder of `saga up`."""

import pytest

from saga_lab.stack.folder import switch_to
from saga_runtime.app import App, app_in
from saga_runtime.errors import UserError

CHECKOUT, LOYALTY, TRAVEL = map(app_in, ["checkout", "examples.loyalty", "examples.travel"])


def test_each_app_finds_its_own_settings_and_an_extension_finds_its_bases(tmp_path):
    env = tmp_path / "env"
    assert switch_to(TRAVEL, tmp_path) == ""
    env.write_text("travel's")
    assert switch_to(CHECKOUT, tmp_path) == "order"
    assert not env.exists()
    env.write_text("the checkout's")
    assert (switch_to(TRAVEL, tmp_path), env.read_text()) == ("", "travel's")
    assert (switch_to(LOYALTY, tmp_path), env.read_text()) == ("order", "the checkout's")
    with pytest.raises(UserError, match="cannot be merged"):
        switch_to(App("both", CHECKOUT.plans + TRAVEL.plans), tmp_path)


def test_data_from_a_release_without_plans_stays_the_checkouts(tmp_path):
    (tmp_path / "postgres").mkdir()
    (env := tmp_path / "env").write_text("old")
    assert switch_to(TRAVEL, tmp_path) == "travel"
    assert not env.exists()
    assert (switch_to(CHECKOUT, tmp_path), env.read_text()) == ("", "old")
