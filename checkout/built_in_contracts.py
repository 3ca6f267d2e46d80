"""What `saga contracts` holds the checkout to, in any app that has it or extends it."""

from pathlib import Path

import events
from events.plan import checkout
from events.registry import EVENT_TYPES
from saga_plan.contracts import Contracts

CONTRACTS = Contracts(Path(events.__file__).parent / "released", EVENT_TYPES, (checkout,))
