"""Adds up the money and the stock, and checks that each balances."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from checkout.money import money
from saga_ops.audit.checks import Findings
from saga_ops.audit.report import AuditHooks, Report, in_words
from saga_ops.audit.snapshot import SagaRows, Snapshot
from saga_ops.plans import Record
from saga_runtime import Plan
from saga_runtime.errors import UserError
from saga_runtime.providers.settings import is_chosen
from saga_runtime.settings import Environment

_NOT_STARTED = ("NEW", "SKIPPED")
_MONEY_TAKEN = frozenset({"CHARGED", "REFUNDING", "REFUND_FAILED"})
_COLUMNS = {
    "order": """amount_minor, currency,
        (SELECT md5(coalesce(jsonb_object_agg(sku, units), '{}')::text) FROM (
            SELECT line ->> 'sku' AS sku, sum((line -> 'quantity')::bigint) AS units
            FROM jsonb_array_elements(items) line
            WHERE coalesce(line ->> 'kind', 'goods') = 'goods' GROUP BY 1) summed) AS cart""",
    "inventory": "md5(cart::text) AS cart",
    "payment": "amount_minor, currency",
}
_STOCK = """
    SELECT sku, coalesce(on_hand, 0) AS on_hand, coalesce(reserved, 0) AS reserved,
           coalesce(supplied, 0) AS supplied,
           coalesce(held, 0)::bigint AS held, coalesce(sold, 0)::bigint AS sold
    FROM stock FULL JOIN (
        SELECT sku COLLATE "C", sum(units) FILTER (WHERE status = 'PENDING') AS held,
               sum(units) FILTER (WHERE status = 'RESERVED') AS sold
        FROM (SELECT key, value::bigint, status FROM reservations, jsonb_each(cart)
              WHERE status IN ('PENDING', 'RESERVED')
              UNION ALL -- what was returned no longer counts as sold
              SELECT change ->> 0, -(change -> 2)::bigint, 'RESERVED'
              FROM refund_steps, jsonb_array_elements((facts ->> 'counted')::jsonb) change
        ) AS lines (sku, units, status) GROUP BY 1
    ) by_orders USING (sku)
"""


@dataclass
class Money:
    charged_minor: int = 0  # taken and not paid back, by the payment service's books
    confirmed_minor: int = 0  # owed for confirmed orders, by the order service's
    in_flight_minor: int = 0  # taken for orders that are about to be confirmed or refunded
    refunded_minor: int = 0

    def in_words(self, currency: str) -> str:
        return ", ".join(
            f"{money(minor, currency)} {name.removesuffix('_minor').replace('_', ' ')}"
            for name, minor in vars(self).items()
            if minor or name == "charged_minor"
        )


class Books(AuditHooks):
    columns = _COLUMNS
    renames = {"pivot_not_undone": "charged_but_cancelled"}  # noqa: RUF012

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._money = defaultdict[str, Money](Money)

    def check(self, rows: SagaRows) -> Findings:
        self._count(rows)
        if rows.before:
            yield from _check_terms(rows.before, rows.parts["inventory"], rows.parts["payment"])

    async def finish(self, snapshot: Snapshot, report: Report) -> None:
        units = Counter(skus=0, supplied=0, sold=0, held=0, on_hand=0)
        async for stock in snapshot.rows("inventory", _STOCK):
            report.record(stock["sku"], _check_stock(stock))
            units["skus"] += 1
            for total in ("supplied", "sold", "held", "on_hand"):
                units[total] += stock[total]
        for currency, totals in sorted(self._money.items()):
            report.record(currency, _check_balance(totals, currency))
            report.lines.append(("money", totals.in_words(currency)))
        report.lines.append(("stock", in_words(units).replace("skus", "SKUs")))
        report.totals |= {"money": self._money, "stock": units}

    def require_provider(self, env: Environment) -> None:
        if not is_chosen(env, "payment", "stripe"):
            raise UserError(
                "--provider needs a real gateway, and SAGA_PAYMENT_PROVIDER is the sandbox"
            )

    async def reconcile(self, env: Environment, report: Report) -> None:
        from checkout.audit.provider import reconcile  # late, as the SDK is an extra

        report.totals["provider"] = counts = await reconcile(env, report)
        report.lines.insert(0, ("stripe", in_words(counts)))

    def _count(self, rows: SagaRows) -> None:
        order, payment = rows.before, rows.parts["payment"]
        is_running = order["saga"] == "RUNNING" if order else bool(rows.after)
        is_confirmed = bool(order) and order["status"] == "CONFIRMED"
        is_confirmed &= not (rows.after and rows.after["is_abandoned"])
        if is_confirmed:
            self._money[order["currency"]].confirmed_minor += order["amount_minor"]
        if payment and payment["status"] in _MONEY_TAKEN:
            totals = self._money[payment["currency"]]
            totals.charged_minor += payment["amount_minor"]
            if is_running and not is_confirmed:
                totals.in_flight_minor += payment["amount_minor"]
        elif payment and payment["status"] == "REFUNDED":
            self._money[payment["currency"]].refunded_minor += payment["amount_minor"]


def _check_terms(order: Record, hold: Record, payment: Record) -> Findings:
    if hold and hold["status"] not in _NOT_STARTED and hold["cart"] != order["cart"]:
        yield "wrong_cart", "the reservation is not for the order's lines"
    if payment and payment["status"] not in _NOT_STARTED:
        paid, owed = [(row["amount_minor"], row["currency"]) for row in (payment, order)]
        if paid != owed:
            yield "wrong_amount", f"the payment is {money(*paid)}, the order {money(*owed)}"


def _check_stock(stock: Record) -> Findings:
    supplied, sold, held = stock["supplied"], stock["sold"], stock["held"]
    if sold + held > supplied or stock["reserved"] > stock["on_hand"]:
        yield "oversold", f"{sold:,} sold and {held:,} held, of {supplied:,} supplied"
    if stock["reserved"] != held:
        yield "leaked_hold", f"{stock['reserved']:,} reserved, but orders hold {held:,}"
    if stock["on_hand"] != supplied - sold:
        found = f"{stock['on_hand']:,} on hand, but {supplied:,} supplied and {sold:,} sold"
        yield "stock_unbalanced", found


def _check_balance(totals: Money, currency: str) -> Findings:
    if (owed := totals.confirmed_minor + totals.in_flight_minor) != totals.charged_minor:
        charged = money(totals.charged_minor, currency)
        yield "money_unbalanced", f"{charged} is charged, for orders of {money(owed, currency)}"
