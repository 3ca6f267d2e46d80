import json

import pytest

from events import OrderCreated
from saga_ops.trace.events import masked_value
from saga_testing import an_order

ORDER = an_order(email="buyer@example.com").model_dump(mode="json")


@pytest.mark.parametrize("kind", [OrderCreated, None])
@pytest.mark.parametrize(
    "record",
    [ORDER, {"data": ORDER}, {"shipTo": ORDER["ship_to"]}, {"ship_to": ["Example Street"]}],
)
def test_no_shape_of_record_shows_an_address_an_email_or_a_token(record, kind):
    shown = json.dumps(masked_value(kind, json.dumps(record).encode())).lower()
    assert not [text for text in ("example", "recipient", "00000", "pm_card") if text in shown]
