"""What `saga contracts` holds the checkout to, in any app that has it or extends it."""

from pathlib import Path

import events
from events.plan import checkout, refund
from events.registry import EVENT_TYPES
from saga_plan.contracts import Contracts

_TYPES = EVENT_TYPES | {kind.__name__: kind for kind in refund.fact_types()}
CONTRACTS = Contracts(Path(events.__file__).parent / "released", _TYPES, (checkout, refund))
