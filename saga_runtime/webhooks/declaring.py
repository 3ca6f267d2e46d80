"""How a service says which webhooks it sends. With no URL set, nothing is wired up."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from saga_runtime.decision import State
from saga_runtime.engine.writer import Writer
from saga_runtime.errors import PlanError, describe
from saga_runtime.protocol.plan import Plan
from saga_runtime.settings import Environment
from saga_runtime.webhooks.notices import Fields, NoticeRule, Notices, ending
from saga_runtime.webhooks.sender import Sender
from saga_runtime.webhooks.settings import webhook_settings

if TYPE_CHECKING:
    from saga_runtime.participant import Participant


class Webhooks:
    def __init__(self, env: Environment, service: Participant[Any]) -> None:
        self._env, self._service = env, service

    def declare[S: State](self, row_type: type[S], rule: NoticeRule[S]) -> None:
        """Sends what `rule` makes of each change to the service's rows of this type."""
        for notices in self._notices(row_type.__name__, lambda w: w.store.rules.state is row_type):
            notices.rules.append(rule)

    def declare_endings(self, plan: Plan) -> None:
        for notices in self._notices_of(plan):
            notices.rules.append(ending)

    def add_fields(self, plan: Plan, fields: Callable[[Any], Fields]) -> None:
        """Adds what `fields` takes from a saga's row to the `data` of this plan's webhooks."""
        for notices in self._notices_of(plan):
            notices.own_fields = fields

    def _notices_of(self, plan: Plan) -> list[Notices[Any]]:
        """By name, as an app may run a later version of the plan."""
        return self._notices(
            plan.name, lambda w: w.store.plan is not None and w.store.plan.name == plan.name
        )

    def _notices(self, wanted: str, fits: Callable[[Writer[Any]], bool]) -> list[Notices[Any]]:
        service = self._service
        if not (writers := list(filter(fits, service.inbox.writers))):
            raise PlanError(f"{service.name} declares a webhook for {wanted}, but has no such rows")
        if not (sender := self._sender):
            return []

        def report(saga_id: str, fault: Exception) -> None:
            sender.faults.inc()
            sender.pulse.log.error(
                "the service's code for a webhook failed", order_id=saga_id, cause=describe(fault)
            )

        for writer in writers:
            if not (store := writer.store).notices:
                plan = store.plan.name if store.plan else None
                store.notices = Notices(
                    store.table, plan, lambda: service.membership.deployment, report
                )
                writer.on_commit.append(sender.on_commit)
        return [writer.store.notices for writer in writers if writer.store.notices]

    @cached_property
    def _sender(self) -> Sender | None:
        """Made on first use, so that a service with nothing to send needs no secret."""
        if not (settings := webhook_settings(self._env)):
            return None
        service = self._service
        service.add_source(sender := Sender(settings, service.database, service.metrics))
        return sender
