"""Holds the system's own records against the clients' and the providers'."""

from collections.abc import Mapping

from checkout.chaos.shoppers import Receipt, Shoppers
from checkout.client import CheckoutClient
from saga_cli.standin import Account, StandIn
from saga_ops.audit.checks import Findings
from saga_ops.audit.report import Report
from saga_ops.client import Json

# With 3-D Secure pending, the customer can still put a hold on the card.
_LIVE = ("requires_capture", "requires_action")


async def check_books(
    report: Report, client: CheckoutClient, shoppers: Shoppers, providers: StandIn, supplied: int
) -> None:
    orders = await _all_orders(client)
    for order_id in sorted(shoppers.receipts.keys() | orders.keys() | providers.ledger.keys()):
        order, receipt = orders.get(order_id), shoppers.receipts.get(order_id)
        if receipt and providers.stripe.abandoned_too_late(order_id):
            receipt.should_complete = False  # that has used its card up
        report.record(order_id, _against_client(order, receipt))
        if order and order["saga"] != "RUNNING":
            refunds, has_goods = (
                shoppers.staff.refunds.get(order_id),
                not receipt or receipt.has_goods,
            )
            report.record(order_id, against_providers(order, providers, refunds, has_goods))
    for order_id, detail in shoppers.contradictions:
        report.record(order_id, iter([("verdict_changed", detail)]))
    if report.stock["supplied"] != supplied:
        detail = f"{supplied:,} were supplied, but {report.stock['supplied']:,} are on record"
        report.record("stock", iter([("stock_unbalanced", detail)]))


def _against_client(order: Json | None, receipt: Receipt | None) -> Findings:
    if not order:
        yield "lost", "it was accepted, and the order service has no such order"
    elif not receipt:
        yield "unknown_order", "no client placed it"
    elif order["saga"] == "RUNNING":
        yield "stuck", f"it is {order['status']}, and its saga never ended"
    elif receipt.status not in (None, order["status"]):
        yield "verdict_changed", f"the client heard {receipt.status}, and it is {order['status']}"
    elif receipt.should_complete and order["saga"] != "COMPLETED" and not _timed_out(order):
        yield "wrongly_refused", f"nothing was wrong with it, but: {order['reason']}"
    elif receipt.amount_minor != order["amount_minor"]:
        yield (
            "wrong_amount",
            f"placed for {receipt.amount_minor}, stored as {order['amount_minor']}",
        )


def _timed_out(order: Json) -> bool:
    return str(order["reason"]).startswith("timed out")


def against_providers(
    order: Json,
    providers: StandIn,
    refunds: Mapping[str, int] | None = None,
    has_goods: bool = True,
) -> Findings:
    """`refunds` are those that were accepted, by id. Each must have been paid once."""
    order_id, stripe = order["order_id"], providers.stripe
    account = providers.ledger.get(order_id, Account())
    for intent in stripe.intents(order_id):
        if intent["status"] in _LIVE:
            yield "leaked_hold", f"{intent['id']} is {intent['status']} for a {order['saga']} saga"
    is_completed = order["saga"] == "COMPLETED"
    holds = account.authorizations[stripe.abandoned_too_late(order_id) :]
    asked = {refund_id: [amount] for refund_id, amount in (refunds or {}).items()}
    in_full = account.refunds[sum(map(len, account.refunds_by_id.values())) :]
    if any(len(entries) > 1 for entries in (holds, account.captures, in_full, account.labels)):
        yield "doubled", f"the providers' ledger has {account}"
    elif account.refunds_by_id != asked:
        yield "wrong_refunds", f"the gateway paid {account.refunds_by_id}, for refunds of {asked}"
    elif account.kept != order["amount_minor"] * is_completed - sum((refunds or {}).values()):
        yield "wrong_amount", f"the gateway kept {account.kept} for a {order['saga']} saga"
    elif len(account.labels) != (is_completed and has_goods):
        yield "wrong_labels", f"{len(account.labels)} labels were bought for a {order['saga']} saga"


async def _all_orders(client: CheckoutClient) -> dict[str, Json]:
    orders: dict[str, Json] = {}
    after = None
    while after := (page := await client.orders(after))["next"]:
        orders |= {order["order_id"]: order for order in page["orders"]}
    return orders | {order["order_id"]: order for order in page["orders"]}
