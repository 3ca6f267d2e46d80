"""Tests for rules and for whole sagas, in memory, on the code that decides in production."""

from saga_testing.given import given
from saga_testing.orders import an_order
from saga_testing.saga import Saga

__all__ = ["Saga", "an_order", "given"]
