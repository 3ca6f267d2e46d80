from dataclasses import dataclass

from events import OrderApproved, OrderCreated, OrderRefused, Unwinding
from saga_runtime.decision import Decision, State, replace
from saga_runtime.participant import Participant
from saga_runtime.rulebook import Rulebook
from saga_runtime.settings import Environment


@dataclass(frozen=True, kw_only=True)
class Check(State):
    passed: bool | None = None


rules = Rulebook("fraud", Check, sample_orders=[{"amount_minor": 90_000}])


@rules.on()
def screen(order: OrderCreated, check: Check) -> Decision[Check, OrderApproved | OrderRefused]:
    if check.passed is not None:
        return Decision(check)
    if order.amount_minor > 50_000:
        why = Unwinding(failed_step="fraud", reason="too much for one order")
        refusal = OrderRefused(order_id=order.order_id, participant="fraud", unwinding=why)
        return Decision(replace(check, passed=False), refusal)
    approval = OrderApproved(order_id=order.order_id, participant="fraud")
    return Decision(replace(check, passed=True), approval)


def build(env: Environment) -> Participant[Check]:
    return Participant(env, rules, table="checks", start="now")
