import pytest
from hypothesis import given
from hypothesis import strategies as st

from order_svc.card_numbers import holds_card_number


@given(
    groups=st.sampled_from([["4242"] * 4, ["3782", "822463", "10005"]]),
    separator=st.sampled_from(["", " ", "-", "_", "/", ",", " . "]),
    before=st.sampled_from(["", "card-", "pm_", "visa "]),
    after=st.sampled_from(["", " 12/30", "|123", " visa"]),
)
def test_a_card_number_is_found_however_it_is_written(groups, separator, before, after):
    assert holds_card_number(before + separator.join(groups) + after)


def test_a_mistyped_one_is_found_when_it_stands_alone():
    assert holds_card_number("4242 4242 4242 4241")


@pytest.mark.parametrize(
    "token", ["pm_card_visa", "pm_1Q4242424242424242xK", "550e8400-e29b-41d4-a716-446655440000"]
)
def test_tokens_pass(token):
    assert not holds_card_number(token)
