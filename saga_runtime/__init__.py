"""Declare a saga once: a plan of steps, and a handler for each step and each undo."""

from saga_runtime.decision import CallContext, Refusal
from saga_runtime.errors import PlanError
from saga_runtime.facts import Fact, Refused, Undo
from saga_runtime.masking import Secret
from saga_runtime.protocol.handlers import Counters, NotYet, Transaction
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.steps import Pivot, Step, Together
from saga_runtime.values import Unwinding

__all__ = [
    "CallContext",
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
