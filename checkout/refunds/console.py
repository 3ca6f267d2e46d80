"""What the console's list shows of a refund."""

from collections.abc import Sequence

from checkout.money import money
from saga_ops.console.hooks import ConsoleHooks
from saga_ops.plans import Record


class Hooks(ConsoleHooks):
    columns, headings = "amount_minor, currency", ("Amount",)

    def cells(self, row: Record) -> Sequence[str]:
        return [money(row["amount_minor"], row["currency"])]
