"""The audit: a contender's tables must say what the load generator saw."""

from dataclasses import asdict, dataclass

from benchmarks.workloads import Cart


class BenchmarkError(Exception):
    """A contender went wrong, so its run has no figures."""


@dataclass
class Books:
    orders: int = 0
    confirmed: int = 0
    cancelled: int = 0
    charged_minor: int = 0
    authorized_minor: int = 0  # still held on cards
    units_sold: int = 0
    units_held: int = 0
    dispatched: int = 0
    couriers_held: int = 0

    def enter(self, cart: Cart) -> None:
        self.orders += 1
        if cart.failed_step:
            self.cancelled += 1
        else:
            self.confirmed += 1
            self.dispatched += 1
            self.charged_minor += cart.amount_minor
            self.units_sold += cart.units


def audit(seen: Books, stored: Books) -> None:
    differences = [
        f"{name} is {value:,} in its tables and {getattr(seen, name):,} by its answers"
        for name, value in asdict(stored).items()
        if value != getattr(seen, name)
    ]
    if differences:
        raise BenchmarkError(f"the audit failed: {'; '.join(differences)}")
