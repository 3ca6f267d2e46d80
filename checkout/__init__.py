"""The checkout as an app, which is the default one, and its own additions to the commands."""

import events
from saga_runtime.errors import UserError

if not hasattr(events, "OrderCreated"):
    raise UserError(
        f"`import events` finds {events.__file__ or list(events.__path__)}, which is not the"
        " checkout's: rename that folder or uninstall that package, or name your own app with --app"
    )

from events.plan import checkout, refund

SERVICES = tuple(checkout.services)

__all__ = ["SERVICES", "checkout", "refund"]
