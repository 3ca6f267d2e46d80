"""A loopback stand-in for Stripe and EasyPost, with a ledger of its own and faults on cue."""

from saga_cli.standin.cards import saved_card, single_use_card
from saga_cli.standin.faults import Cue, Fault
from saga_cli.standin.ledger import Account
from saga_cli.standin.server import StandIn

__all__ = ["Account", "Cue", "Fault", "StandIn", "saved_card", "single_use_card"]
