"""The checkout with one more step: points are granted before the capture, and can be taken back."""

from checkout import checkout
from events import OrderCreated, PaymentAuthorized
from saga_runtime import Fact, Step, Transaction, Undo


class PointsGranted(Fact):
    points: int


class PointsRevoked(Undo): ...


loyal = checkout.inserting(
    Step("loyalty", PointsGranted, undo=PointsRevoked), after=PaymentAuthorized
)


@loyal.performs
async def grant_points(order: OrderCreated, db: Transaction) -> PointsGranted:
    points = order.amount_minor // 100
    await db.execute("INSERT INTO points VALUES ($1, $2)", order.order_id, points)
    return PointsGranted(points=points)


@loyal.performs
async def revoke_points(granted: PointsGranted, db: Transaction) -> PointsRevoked:
    await db.execute("DELETE FROM points WHERE order_id = $1", granted.saga_id)
    return PointsRevoked()
