"""The orders that the plan is run on."""

from events import OrderApproved, OrderCreated
from saga_plan.declared import Books, publishers
from saga_testing import an_order


def sample_orders(books: Books) -> list[OrderCreated]:
    """A plain one, and each that a participant asks for. Whoever can approve is made to."""
    approvers = publishers(books, OrderApproved)
    variants = [{}, *(fields for book in books for fields in book.sample_orders)]
    return [an_order("A", **{"approvers": approvers, **fields}) for fields in variants]
