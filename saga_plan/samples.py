"""The orders that the plan is run on."""

from checkout.testing import an_order
from events import OrderApproved, OrderCreated
from saga_plan.declared import Books, publishers


def sample_orders(books: Books) -> list[OrderCreated]:
    """A plain one, and each that a participant asks for. Whoever can approve is made to."""
    approvers = publishers(books, OrderApproved)
    variants = [{}, *(fields for book in books for fields in book.sample_orders)]
    return [an_order("A", **{"approvers": approvers, **fields}) for fields in variants]


def large_order(books: Books) -> OrderCreated:
    """Unlike the plain one in each term, so that a rule cannot be right on both by chance."""
    return an_order(
        "A",
        approvers=publishers(books, OrderApproved),
        items=[
            {"sku": "SKU-77", "quantity": 2, "unit_price_minor": 700},
            {"sku": "SKU-78", "quantity": 5, "unit_price_minor": 310},
            {"sku": "SKU-77", "quantity": 1, "unit_price_minor": 650},
        ],
        amount_minor=3600,
        currency="EUR",
        payment_method="pm_card_mastercard",
        timeout_s=900,
    )
