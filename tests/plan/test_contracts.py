import json

import pytest
from pydantic import Field, create_model

from checkout.built_in_contracts import CONTRACTS
from events import CourierUnavailable, Event, PaymentCaptured, Unwinding
from events.registry import EVENT_TYPES
from saga_plan import contracts
from saga_plan.compatibility import differences
from saga_plan.declared import books_of
from saga_runtime.app import app_in
from saga_runtime.values import Natural, Text
from tests.support.system import saga

BOOKS = books_of(app_in("checkout"))


def findings(base=Event, name="PaymentCaptured", **fields):
    changed = CONTRACTS.types | {name: create_model(name, __base__=base, **fields)}
    return contracts.check(BOOKS, CONTRACTS._replace(types=changed))


async def test_the_committed_contracts_are_todays():
    done = await saga("contracts", "check", env={})
    assert (done.code, done.out) == (
        0,
        f"Compatible: the {len(CONTRACTS.types)} built-in events.\n",
    )


def test_every_event_has_a_stored_sample():
    lines = [line for f in CONTRACTS.folder.glob("*.jsonl") for line in f.read_text().splitlines()]
    assert {json.loads(line)["type"] for line in lines} == EVENT_TYPES.keys()


def test_an_added_optional_field_passes():
    assert findings(PaymentCaptured, fee_minor=(int, 0)) == [
        ("PaymentCaptured.fee_minor is new and optional", False)
    ]


@pytest.mark.parametrize(
    ("fields", "what"),
    [
        ({"amount_minor": Natural}, "currency is removed or renamed"),
        ({"amount": Natural, "currency": Text}, "amount_minor is removed or renamed"),
        ({"amount_minor": float, "currency": Text}, "amount_minor was integer, and is now number"),
        ({"amount_minor": Natural, "currency": Text, "fee": int}, "fee is new and required"),
        ({"amount_minor": (Natural, 0), "currency": Text}, "amount_minor is now optional"),
        (
            {"amount_minor": Natural, "currency": (Text, Field(max_length=3))},
            "currency had maxLength",
        ),
    ],
)
def test_a_breaking_change_fails_and_names_who_would_break(fields, what):
    [text] = [text for text, breaks in findings(**fields) if breaks and f".{what}" in text]
    assert text.endswith("it would break order")


def test_a_change_inside_a_nested_value_is_found():
    stricter = create_model("Unwinding", __base__=Unwinding, code=int)
    texts = [
        text for text, _ in findings(CourierUnavailable, "CourierUnavailable", unwinding=stricter)
    ]
    assert (
        "CourierUnavailable.unwinding.code is new and required: it would break order, payment"
        in texts
    )
    assert any("can no longer be read" in text for text in texts)


def test_a_removed_event_fails():
    fewer = {name: kind for name, kind in EVENT_TYPES.items() if name != "StockReserved"}
    found = contracts.check(BOOKS, CONTRACTS._replace(types=fewer))
    assert ("StockReserved is removed or renamed: it would break order, payment", True) in found


@pytest.mark.parametrize("holder", [lambda v: dict[str, v], lambda v: tuple[int, v]])
def test_a_change_inside_a_mapping_or_a_tuple_is_found(holder):
    old, new = (
        create_model("Scored", scores=holder(create_model("Score", points=kind)))
        for kind in (int, str)
    )
    [found] = differences(old.model_json_schema(), new.model_json_schema())
    assert (found.what, found.breaks) == ("was integer, and is now string", True)


def test_a_value_that_contains_itself_is_compared():
    class Bundle(Event):
        parts: tuple[Bundle, ...]

    assert list(differences(Bundle.model_json_schema(), Bundle.model_json_schema())) == []
