"""Declare a saga once: a plan of steps, and a handler for each step and each undo."""

from importlib import import_module
from typing import TYPE_CHECKING

from saga_runtime.decision import CallContext, Refusal
from saga_runtime.errors import PlanError
from saga_runtime.facts import Fact, Refused, Undo
from saga_runtime.masking import Secret
from saga_runtime.protocol.handlers import Counters, NotYet, Transaction
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.steps import Pivot, Step, Together
from saga_runtime.values import Unwinding

if TYPE_CHECKING:
    from saga_runtime.client import Client
else:

    def __getattr__(name):
        """The client is imported only when asked for, as a plan needs no HTTP library."""
        if name != "Client":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module("saga_runtime.client").Client


__all__ = [
    "CallContext",
    "Client",
    "Counters",
    "Fact",
    "NotYet",
    "Pivot",
    "Plan",
    "PlanError",
    "Refusal",
    "Refused",
    "Secret",
    "Step",
    "Together",
    "Transaction",
    "Undo",
    "Unwinding",
]
