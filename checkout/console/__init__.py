"""The checkout's additions to the console: amounts, the shipping forms and the sandbox page."""

from checkout.console.hooks import Hooks

__all__ = ["Hooks"]
