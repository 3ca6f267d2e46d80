"""Runs the checks over a snapshot, and adds up the money and the stock."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from checkout.audit.checks import MONEY_TAKEN, Findings, check_order, check_stock
from checkout.audit.snapshot import OrderFacts, take_snapshot
from checkout.money import money
from saga_runtime.settings import Environment

MAX_LISTED = 100


@dataclass(frozen=True)
class Breach:
    kind: str
    subject: str  # an order id, a SKU or a currency
    detail: str


@dataclass
class Money:
    charged_minor: int = 0  # taken and not paid back, by the payment service's books
    confirmed_minor: int = 0  # owed for confirmed orders, by the order service's
    in_flight_minor: int = 0  # taken for orders that are about to be confirmed or refunded
    refunded_minor: int = 0


@dataclass
class Report:
    ok: bool = True
    orders: Counter[str] = field(default_factory=Counter)
    money: dict[str, Money] = field(default_factory=lambda: defaultdict(Money))
    stock: Counter[str] = field(default_factory=Counter)
    backlog: dict[str, dict[str, int]] = field(default_factory=dict)
    breach_count: int = 0
    breaches: list[Breach] = field(default_factory=list)

    def record(self, subject: str, findings: Findings) -> None:
        for kind, detail in findings:
            self.ok = False
            self.breach_count += 1
            if len(self.breaches) < MAX_LISTED:
                self.breaches.append(Breach(kind, subject, detail))


async def run_audit(env: Environment) -> Report:
    report = Report()
    report.orders.update(total=0, completed=0, failed=0, in_flight=0, overdue=0)
    report.stock.update(skus=0, supplied=0, sold=0, held=0, on_hand=0)
    async with take_snapshot(env) as snapshot:
        async for page in snapshot.orders():
            for facts in page:
                report.record(facts.order_id, check_order(facts))
                _count(report, facts)
        async for stock in snapshot.stock():
            report.record(stock["sku"], check_stock(stock))
            report.stock["skus"] += 1
            for total in ("supplied", "sold", "held", "on_hand"):
                report.stock[total] += stock[total]
        report.backlog = await snapshot.backlogs()
    for currency, totals in report.money.items():
        report.record(currency, _check_balance(totals, currency))
    return report


def _count(report: Report, facts: OrderFacts) -> None:
    order, payment = facts.before, facts.payment
    is_running = order["saga"] == "RUNNING" if order else bool(facts.after)
    is_confirmed = bool(order) and order["status"] == "CONFIRMED"
    is_confirmed &= not (facts.after and facts.after["is_abandoned"])
    if order:
        report.orders["total"] += 1
        report.orders["in_flight" if is_running else order["saga"].lower()] += 1
        report.orders["overdue"] += bool(order["is_overdue"] and order["status"] == "PENDING")
    if is_confirmed:
        report.money[order["currency"]].confirmed_minor += order["amount_minor"]
    if payment and payment["status"] in MONEY_TAKEN:
        totals = report.money[payment["currency"]]
        totals.charged_minor += payment["amount_minor"]
        if is_running and not is_confirmed:
            totals.in_flight_minor += payment["amount_minor"]
    elif payment and payment["status"] == "REFUNDED":
        report.money[payment["currency"]].refunded_minor += payment["amount_minor"]


def _check_balance(totals: Money, currency: str) -> Findings:
    if (owed := totals.confirmed_minor + totals.in_flight_minor) != totals.charged_minor:
        charged = money(totals.charged_minor, currency)
        yield "money_unbalanced", f"{charged} is charged, for orders of {money(owed, currency)}"
