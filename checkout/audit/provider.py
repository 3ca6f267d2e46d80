"""Reconciles the payment service's rows with Stripe's payments, both ways, while orders flow.

Stripe is listed first, into a temporary file, and the rows are read after. An intent's id is stored
before it can hold money, so one that holds money and has no row is a breach at once. A row that
disagrees may only have moved on since the listing: it counts if it still disagrees with a fresh
look at Stripe, and did not change during that look.
"""

import asyncio
import sqlite3
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, closing
from functools import partial
from typing import Any

from stripe import Refund

from checkout.audit.payments import AtStripe, check_payment
from payment_svc.stripe_api import MissingError, RefusedError, StripeApi, every
from payment_svc.stripe_refunds import refund_id_of
from saga_ops.audit.checks import Findings
from saga_ops.audit.report import Report
from saga_ops.plans import Record
from saga_runtime.engine.health import backoff_s
from saga_runtime.errors import OutageError, UserError
from saga_runtime.postgres.database import Database
from saga_runtime.settings import Environment

_TRIES = 6
_PAGE = 2000
# A refund's row has the id <order>/refund/<refund_id>. Only an order's id can hold a slash, and
# "0" sorts just after it.
_ROWS = """
    SELECT order_id, status, amount_minor, currency, reference, is_done_by_hand, ARRAY(
        SELECT ARRAY[step.status, facts ->> 'RefundRequested'] FROM refund_steps step
        WHERE step.order_id > payments.order_id || '/refund/'
          AND step.order_id < payments.order_id || '/refund0'
          AND strpos(substr(step.order_id, length(payments.order_id || '/refund/') + 1), '/') = 0
          AND step.status IN ('RefundPaid DOING', 'RefundPaid DONE')
        ORDER BY step.order_id) AS refunds
    FROM payments
"""
_SCHEMA = """
    CREATE TABLE intents (id PRIMARY KEY, order_id, status, currency, amount, received);
    CREATE TABLE refunds (intent_id, refund_id, amount);
    CREATE INDEX by_intent ON refunds (intent_id);
"""
# The bank has taken nothing, or has given it back. A `warning_` status is a mere inquiry.
_NO_CHARGEBACK = ("won", "prevented", "warning_")


class _Reconciliation:
    def __init__(self, stripe: StripeApi, database: Database, listed: sqlite3.Connection) -> None:
        self._intents, self._refunds = stripe.v1.payment_intents, stripe.v1.refunds
        self._disputes, self._lane = stripe.v1.disputes, stripe.lane()
        self._database = database
        self._listed = listed
        self.counts = Counter(payments=0, not_ours=0, done_by_hand=0)

    async def run(self, report: Report) -> None:
        await self._copy_listings()
        await self._report_chargebacks(report)
        async for row in self._rows():
            if any(check_payment(row, self._take(row["reference"]))):
                report.record(row["order_id"], await self._look_again(row))
            self.counts["done_by_hand"] += row["is_done_by_hand"]
        for intent in map(self._with_refunds, self._listed.execute("SELECT * FROM intents")):
            if intent.order_id and intent.has_money and (await self._read(intent.id)).has_money:
                kind = "unrecorded_charge" if intent.received else "unrecorded_hold"
                report.record(
                    intent.order_id, iter([(kind, f"no payment of ours says that {intent}")])
                )

    async def _copy_listings(self) -> None:
        self._listed.executescript(_SCHEMA)
        ours = await self._database.fetch_value("SELECT id FROM saga_deployment")
        async for intent in every(self._ask, self._intents.list_async):
            seen = AtStripe.of(intent)
            # Release 0.1.0 names no deployment, so an intent with none counts as ours.
            if getattr(intent.metadata, "deployment", ours) != ours:
                seen = seen._replace(order_id=None)
            self.counts["payments" if seen.order_id else "not_ours"] += 1
            self._listed.execute("INSERT INTO intents VALUES (?, ?, ?, ?, ?, ?)", seen[:-1])
        async for refund in self._paid_refunds():
            paid = refund.payment_intent, refund_id_of(refund), refund.amount
            self._listed.execute("INSERT INTO refunds VALUES (?, ?, ?)", paid)

    async def _report_chargebacks(self, report: Report) -> None:
        """An intent shows nothing of its disputes."""
        query = "SELECT order_id FROM intents WHERE id = ? AND order_id IS NOT NULL"
        async for dispute in every(self._ask, self._disputes.list_async):
            if dispute.status.startswith(_NO_CHARGEBACK):
                continue
            for (order_id,) in self._listed.execute(query, [dispute.payment_intent]):
                taken = f"{dispute.amount:,} {dispute.currency.upper()}"
                detail = f"the card's bank took back {taken}: {dispute.id} is {dispute.status}"
                report.record(order_id, iter([("chargeback", detail)]))

    def _with_refunds(self, listed: tuple[Any, ...]) -> AtStripe:
        query = "SELECT refund_id, amount FROM refunds WHERE intent_id = ?"
        return AtStripe._make([*listed, tuple(self._listed.execute(query, listed[:1]))])

    def _take(self, intent_id: str | None) -> AtStripe | None:
        """Whatever is never taken has no row."""
        found = self._listed.execute("SELECT * FROM intents WHERE id = ?", [intent_id]).fetchone()
        self._listed.execute("DELETE FROM intents WHERE id = ?", [intent_id])
        return self._with_refunds(found) if found else None

    async def _rows(self) -> AsyncIterator[Record]:
        query, after = f"{_ROWS} WHERE order_id > $1 ORDER BY order_id LIMIT {_PAGE}", ""
        while page := await self._database.fetch(query, after):
            for row in page:
                yield row
            after = page[-1]["order_id"]

    async def _look_again(self, row: Record) -> Findings:
        try:
            intent = await self._read(row["reference"]) if row["reference"] else None
        except MissingError:
            intent = None
        [later] = await self._database.fetch(f"{_ROWS} WHERE order_id = $1", row["order_id"])
        return check_payment(row, intent) if later == row else iter(())

    async def _read(self, intent_id: str) -> AtStripe:
        intent = await self._ask(partial(self._intents.retrieve_async, intent_id))
        refunds = self._paid_refunds(payment_intent=intent_id)
        paid = [(refund_id_of(refund), refund.amount) async for refund in refunds]
        return AtStripe.of(intent)._replace(refunds=tuple(paid))

    def _paid_refunds(self, **filters: str) -> AsyncIterator[Refund]:
        refunds = every(self._ask, self._refunds.list_async, **filters)
        return (refund async for refund in refunds if refund.status == "succeeded")

    async def _ask[T](self, request: Callable[[], Awaitable[T]]) -> T:
        for tries in range(1, _TRIES):
            try:
                return await self._lane.send(request)
            except MissingError, UserError:
                raise
            except OutageError:
                await asyncio.sleep(backoff_s(tries))
        return await self._lane.send(request)


async def reconcile(env: Environment, report: Report) -> Counter[str]:
    """Adds its breaches to `report`, and returns what it counted."""
    async with aclosing(StripeApi(env)) as stripe:
        # With no name, SQLite spills to a file that is gone when it is closed.
        with closing(Database(env, "payment")) as database, closing(sqlite3.connect("")) as listed:
            reconciliation = _Reconciliation(stripe, database, listed)
            try:
                await reconciliation.run(report)
            except RefusedError as refusal:
                raise UserError(f"Stripe refused to show its payments: {refusal}") from None
    return reconciliation.counts
