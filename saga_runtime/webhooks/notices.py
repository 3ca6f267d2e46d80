"""What a change to a saga's row has to tell the receiver."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from saga_runtime.decision import State
from saga_runtime.protocol.rows import SagaRow
from saga_runtime.webhooks.table import NewWebhook

Fields = Mapping[str, object]


@dataclass(frozen=True)
class Notice:
    """`data` leaves the system, so it must hold no secret. It gains `plan` and `saga_id`."""

    type: str  # such as "payment.requires_action"
    data: Fields = field(default_factory=dict)
    key: str = ""  # tells it from the saga's other notices of this type


# Is given a row before and after a commit, and does no I/O.
type NoticeRule[S] = Callable[[S, S], Notice | None]


class Notices[S: State]:
    """The rules for one table. A rule that raises is reported, and its saga goes on."""

    def __init__(
        self,
        table: str,
        plan: str | None,
        deployment: Callable[[], str],
        report: Callable[[str, Exception], None],
    ) -> None:
        self.rules: list[NoticeRule[S]] = []
        self.own_fields: Callable[[S], Fields] = lambda _: {}
        self._table, self._plan = table, plan
        self._deployment, self._report = deployment, report

    def webhooks_for(self, changes: Iterable[tuple[S, S]]) -> list[NewWebhook]:
        webhooks = []
        for before, after in changes:
            for rule in self.rules:
                try:
                    if notice := rule(before, after):
                        webhooks.append(self._webhook(notice, after))
                except Exception as fault:
                    self._report(after.order_id, fault)
        return webhooks

    def _webhook(self, notice: Notice, row: S) -> NewWebhook:
        """Its id comes of what it tells, so that it is the same if a recovery writes it again."""
        identity = [self._deployment(), self._table, row.order_id, notice.type, notice.key]
        data = {"plan": self._plan, "saga_id": row.order_id, **notice.data}
        data |= {name: value for name, value in self._own_fields(row).items() if name not in data}
        return NewWebhook(
            f"msg_{sha256(to_json(identity)).hexdigest()[:32]}",
            row.order_id,
            notice.type,
            to_json(data, inf_nan_mode="null").decode(),
        )

    def _own_fields(self, row: S) -> dict[str, Any]:
        try:
            return dict(to_jsonable_python(self.own_fields(row)))
        except Exception as fault:  # the webhook is worth having without them
            self._report(row.order_id, fault)
            return {}


def ending(before: SagaRow, after: SagaRow) -> Notice | None:
    if after.is_open or not before.is_open:
        return None
    why = after.unwinding
    data = {
        "outcome": after.saga,
        "failed_step": why.failed_step if why else None,
        "reason": why.reason if why else None,
        "compensations_run": why.undone if why else (),
    }
    return Notice(f"saga.{after.saga.lower()}", data)
