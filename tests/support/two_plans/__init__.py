"""An app with two plans."""

from examples.payout import payout
from examples.travel import travel

__all__ = ["payout", "travel"]
