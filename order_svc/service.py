"""Wires the order service together."""

from pydantic import Field

from order_svc import api, storage
from order_svc.admission import Admission
from order_svc.endings import Endings
from order_svc.outcomes import Outcomes
from order_svc.rules import rules
from order_svc.schemas import Terms
from order_svc.state import Order
from saga_runtime.participant import Participant
from saga_runtime.settings import Environment, Settings
from saga_runtime.web.erasing import erasure_routes


class OrderSettings(Settings):
    max_backlog: int = Field(100_000, ge=1, le=10**9)


def build(env: Environment) -> Participant[Order]:
    service = Participant(env, rules, storage.TABLE, start="beginning")
    settings = OrderSettings.read(env)
    endings = Endings(service.database)
    admission = Admission(service.database, settings.max_backlog)
    service.writer.on_commit += [
        endings.on_commit,
        admission.on_commit,
        Outcomes(service.metrics).on_commit,
    ]
    service.add_source(endings)
    service.add_source(admission)
    api.add_routes(service, endings, admission, Terms.read(env))
    service.add_admin_routes(erasure_routes(service.database, storage.TABLE, "saga <> 'RUNNING'"))
    return service
