"""An email cannot be taken back, so it waits for the verdict."""

from dataclasses import dataclass, field
from typing import Literal, Never

from events import OrderCancelled, OrderConfirmed, OrderCreated
from saga_runtime.decision import Call, Decision, Refusal, Role, State, replace
from saga_runtime.rulebook import Rulebook


@dataclass(frozen=True, kw_only=True)
class Notice(State):
    email: str | None = field(default=None, repr=False)  # kept only until it is used
    verdict: Literal["confirmed", "cancelled"] | None = None
    result: str | None = None


@dataclass(frozen=True)
class Sent:
    pass


class Bounced(Refusal):
    pass


class SendEmail(Call):
    role = Role.IRREVERSIBLE
    outcomes = (Sent(), Bounced("no such mailbox"))


rules = Rulebook("notification", Notice, sample_orders=[{"email": "buyer@example.com"}])


@rules.on()
def note_address(event: OrderCreated, notice: Notice) -> Decision[Notice, SendEmail]:
    if notice.email or notice.result:
        return Decision(notice)
    return _send_when_ready(replace(notice, email=event.email))


@rules.on()
def note_verdict(
    event: OrderConfirmed | OrderCancelled, notice: Notice
) -> Decision[Notice, SendEmail]:
    if notice.verdict:
        return Decision(notice)
    is_confirmed = isinstance(event, OrderConfirmed)
    return _send_when_ready(replace(notice, verdict="confirmed" if is_confirmed else "cancelled"))


@rules.on()
def finish(outcome: Sent | Bounced, notice: Notice) -> Decision[Notice, Never]:
    result = outcome.reason if isinstance(outcome, Bounced) else "sent"
    return Decision(replace(notice, email=None, result=result))


def _send_when_ready(notice: Notice) -> Decision[Notice, SendEmail]:
    return Decision(notice, SendEmail()) if notice.email and notice.verdict else Decision(notice)
