"""The checkout's additions to `saga audit`: money, stock, and Stripe's records."""

from checkout.audit.books import Books as Hooks

__all__ = ["Hooks"]
