"""A plan's HTTP routes, called with plain JSON so that the services do all of the checking."""

from dataclasses import dataclass

from saga_lab.examples import example_body
from saga_ops.client import Client, Json, escape
from saga_runtime import Plan, Step
from saga_runtime.protocol.samples import sample_of


@dataclass(frozen=True)
class SagaAt:
    """One saga's routes."""

    plan: Plan
    saga_id: str

    async def start(self, client: Client, fields: Json) -> Json:
        path, body = f"/sagas/{self.plan.name}", fields | {"saga_id": self.saga_id}
        return dict(await client.call(self.plan.owner, "POST", path, body))

    async def get(self, client: Client, wait_s: float = 0) -> Json:
        return dict(await client.call(self.plan.owner, "GET", self._path, wait_s=wait_s))

    async def cancel(self, client: Client) -> Json:
        return dict(await client.call(self.plan.owner, "POST", f"{self._path}/cancel"))

    async def signal(self, client: Client, step: Step, fields: Json, refusal: str | None) -> None:
        name = step.name
        if refusal is not None:  # it may have fields of its own
            name = step.refused.__name__
            fields = example_body(sample_of(step.refused, self.plan.examples)) | {"reason": refusal}
        await client.call(step.service, "POST", f"{self._path}/signals/{name}", fields)

    @property
    def _path(self) -> str:
        return f"/sagas/{self.plan.name}/{escape(self.saga_id)}"
