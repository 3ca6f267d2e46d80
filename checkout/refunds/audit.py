"""Each refund is paid and restocked as it was asked, and an order's never exceed what it bought."""

from collections import Counter

from checkout.money import money
from saga_ops.audit.checks import Findings
from saga_ops.audit.report import AuditHooks, Report
from saga_ops.audit.snapshot import SagaRows, Snapshot
from saga_runtime import Plan

_COLUMNS = {
    "order": """amount_minor, currency, (SELECT md5(jsonb_object_agg(sku, units)::text) FROM (
        SELECT line ->> 'sku' AS sku, sum((line -> 'quantity')::bigint) AS units
        FROM jsonb_array_elements(restock) line GROUP BY 1) summed) AS units""",
    "payment": "((facts ->> 'RefundPaid')::jsonb -> 'amount_minor')::bigint AS paid_minor",
    "inventory": """(SELECT md5(jsonb_object_agg(change ->> 0, change -> 2)::text)
        FROM jsonb_array_elements((facts ->> 'counted')::jsonb) change) AS units""",
}
# From the refunds themselves, as `refund_claims` is what is being checked.
_EXCESS = r"""
    WITH asked AS (
        SELECT (facts ->> 'RefundRequested')::jsonb ->> 'order_id' AS parent, amount_minor, restock
        FROM refunds WHERE status <> 'CANCELLED'
    ), claims AS (
        SELECT name, sum(units)::bigint AS claimed FROM asked, LATERAL (
            SELECT parent || E'\t', amount_minor
            UNION ALL
            SELECT parent || E'\t' || (line ->> 'sku'), (line -> 'quantity')::bigint
            FROM jsonb_array_elements(restock) line
        ) AS lines (name, units) GROUP BY 1
    )
    SELECT name, claimed, coalesce(total, 0) AS total
    FROM claims LEFT JOIN bought(ARRAY(SELECT name FROM claims)) USING (name)
    WHERE claimed > coalesce(total, 0)
"""


class Hooks(AuditHooks):
    columns = _COLUMNS

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._paid_minor = Counter[str]()

    def check(self, rows: SagaRows) -> Findings:
        refund, payment, restock = rows.before, rows.parts["payment"], rows.parts["inventory"]
        if not refund:
            return
        if payment and (paid_minor := payment["paid_minor"]) is not None:
            self._paid_minor[refund["currency"]] += paid_minor
            if paid_minor != refund["amount_minor"]:
                paid, asked = (
                    money(n, refund["currency"]) for n in (paid_minor, refund["amount_minor"])
                )
                yield "wrong_amount", f"{paid} was paid, for a refund of {asked}"
        if restock and restock["units"] not in (None, refund["units"]):
            yield "wrong_cart", "what was restocked is not what was returned"

    async def finish(self, snapshot: Snapshot, report: Report) -> None:
        async for name, claimed, total in snapshot.rows("order", _EXCESS):
            order_id, _, sku = name.partition("\t")
            detail = f"refunds take back {claimed:,} of {total:,}, of {sku or 'its amount'}"
            report.record(order_id, [("over_refunded", detail)])
        report.totals["paid_back_minor"] = self._paid_minor
        for currency, minor in sorted(self._paid_minor.items()):
            report.lines.append(("money", f"{money(minor, currency)} of that paid back by refunds"))
