"""A checkout that charges before it reserves, so an item that is out of stock costs a refund.

    SAGA_DRIVER=orchestration saga --app examples.charge_first demo
"""
from saga_runtime import Fact, Plan, Refusal, Step, Undo

class OrderPlaced(Fact):
    item: str
    dollars: int

class Charged(Fact): ...
class Refunded(Undo): ...
class Reserved(Fact): ...

PRICES = {"laptop": 500, "yacht": 5000, "discontinued-widget": 20}
shop = Plan(
    "shop",
    OrderPlaced,
    Step("billing", Charged, undo=Refunded),
    Step("warehouse", Reserved, undo=None),
    examples=[OrderPlaced(item=item, dollars=dollars) for item, dollars in PRICES.items()],
)

@shop.performs
def charge(order: OrderPlaced) -> Charged | Refusal:
    return Charged() if order.dollars <= 1000 else Refusal("card declined")

@shop.performs
def refund(charged: Charged) -> Refunded:
    return Refunded()

@shop.performs
def reserve(order: OrderPlaced) -> Reserved | Refusal:
    return Refusal("out of stock") if order.item.startswith("discontinued") else Reserved()
