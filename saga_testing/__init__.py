"""Tests for rules and for whole sagas, in memory, on the code that decides in production."""

from importlib import import_module
from typing import Any

from saga_runtime.app import DEFAULT_APP
from saga_testing.given import given
from saga_testing.saga import Saga

__all__ = ["Saga", "an_order", "given"]


def an_order(order_id: str = "A", **fields: object) -> Any:
    """For the checkout: one SKU-77 for $70. `fields` replace those of `OrderCreated`."""
    return import_module(f"{DEFAULT_APP}.testing").an_order(order_id, **fields)
