"""However a secret is nested in a fact, nothing that shows the fact shows the secret."""

import json
from dataclasses import dataclass, make_dataclass
from typing import Annotated, NamedTuple, NewType, TypeAliasType

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field, RootModel, create_model
from typing_extensions import TypedDict

from saga_runtime import Fact, Secret
from saga_runtime.masking import MASK, masked, secret_paths
from saga_runtime.values import Value

SECRET = "hunter2"


def in_a_model(kind, value):
    model = create_model("Inner", __base__=Value, inner=kind, label=str)
    return model, model(inner=value, label="public")


def under_an_alias(kind, value):
    model = create_model("Aliased", __base__=Value, inner=(kind, Field(alias="outer")))
    return model, model(outer=value)


def holding(make):
    def nest(kind, value):
        holder = make(kind)
        return holder, holder(value)

    return nest


# A key or a field named "label" could be taken for the public field of a model inside it.
NESTINGS = {
    "model": in_a_model,
    "alias": under_an_alias,
    "list": lambda kind, value: (list[kind], [value, value]),
    "tuple": lambda kind, value: (tuple[int, kind], (1, value)),
    "dict": lambda kind, value: (dict[str, kind], {"label": value}),
    "optional": lambda kind, value: (kind | None, value),
    "union": lambda kind, value: (kind | int, value),
    "annotated": lambda kind, value: (Annotated[kind, "a note"], value),
    "type alias": lambda kind, value: (TypeAliasType("Named", kind), value),
    "new type": lambda kind, value: (NewType("New", kind), value),
    "typed dict": lambda kind, value: (TypedDict("Keys", {"label": kind}), {"label": value}),
    "dataclass": holding(lambda kind: make_dataclass("Data", [("label", kind)])),
    "named tuple": holding(lambda kind: NamedTuple("Pair", [("label", kind)])),
    "root model": holding(lambda kind: RootModel[kind]),
}


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(list(NESTINGS)), max_size=4))
def test_a_secret_is_sent_but_never_shown(nestings):
    kind, value = Secret, SECRET
    for name in nestings:
        kind, value = NESTINGS[name](kind, value)
    fact = create_model("Told", __base__=Fact, nested=kind, seats=int)(nested=value, seats=2)

    assert SECRET in fact.to_json()
    from_the_wire = masked(type(fact), json.loads(fact.to_json()))
    assert SECRET not in f"{fact.shown()} {fact!r} {fact} {from_the_wire}"
    assert fact.shown()["seats"] == 2
    assert secret_paths(type(fact))


class Guest(Value):
    name: Secret
    country: str
    phone: Secret | None = None


@dataclass
class Tree:
    children: list[Tree]


class Booked(Fact):
    floors: dict[str, dict[str, tuple[Guest, ...]]]
    tree: Tree


def test_what_is_public_is_still_shown():
    guest = Guest(name=SECRET, country="NZ")
    fact = Booked(floors={"1": {"12": (guest,)}}, tree=Tree([Tree([])]))
    assert fact.shown() == {
        "floors": {"1": {"12": [{"name": MASK, "country": "NZ", "phone": None}]}},
        "tree": {"children": [{"children": []}]},
    }


def test_a_field_that_this_code_does_not_know_may_be_a_secret():
    assert masked(Guest, {"country": "NZ", "pin": SECRET}) == {"country": "NZ", "pin": MASK}
