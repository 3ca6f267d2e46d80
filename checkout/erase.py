"""The checkout's addition to `saga erase`."""

from collections.abc import Mapping

from saga_ops.erasing import EraseHooks


class Hooks(EraseHooks):
    def holders(self) -> Mapping[str, str]:
        """Only shipping stores the address, unless steps were added to the plan."""
        others = {} if self.plan.is_implied else super().holders()
        return {**others, "shipping": "shipments"}
