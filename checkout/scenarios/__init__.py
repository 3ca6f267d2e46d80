"""The checkout's scenario files, and its additions to `saga scenario` and `saga demo`."""

from pathlib import Path

from checkout.scenarios.steps import (
    CancelOrder,
    ExpectCopies,
    ExpectOrder,
    ExpectStock,
    Place,
    SetStock,
)
from saga_ops.client import Client
from saga_runtime.errors import UserError

STEPS = (SetStock, Place, CancelOrder, ExpectOrder, ExpectCopies, ExpectStock)


async def require_sandbox(client: Client) -> None:
    for service in ("payment", "shipping"):
        if (provider := (await client.health(service)).get("provider")) != "sandbox":
            raise UserError(
                f"this places orders, and the {service} service's provider is {provider},"
                " not the sandbox"
            )


def demo_settings(directory: Path) -> dict[str, str]:
    """The sandbox gateway keeps a ledger, in which a scenario can count an order's charges."""
    (ledger := directory / "ledger").mkdir()
    return {"SAGA_SANDBOX_LEDGER": str(ledger)}
