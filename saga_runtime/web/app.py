"""The routes that every service has."""

from collections.abc import Sequence

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from saga_runtime.engine.health import Pulse
from saga_runtime.engine.metrics import Metrics
from saga_runtime.web.auth import Tokens
from saga_runtime.web.problems import Problem, answer_errors_with_problems


class Health(BaseModel):
    status: str
    loops: dict[str, str]
    provider: str | None  # of a service that calls one


def create_app(
    service: str,
    provider: str | None,
    tokens: Tokens,
    pulses: Sequence[Pulse],
    metrics: Metrics,
) -> FastAPI:
    app = FastAPI(
        title=f"{service} service",
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        redirect_slashes=False,
        responses={"default": {"model": Problem, "description": "An RFC 9457 problem"}},
    )
    answer_errors_with_problems(app)

    @app.get("/healthz")
    async def health() -> Health:
        """Each loop's progress. Always 200: a restart mends no outage, and a dead loop exits."""
        loops = {pulse.loop: pulse.stall or "ok" for pulse in pulses}
        status = "ok" if set(loops.values()) == {"ok"} else "stalled"
        return Health(status=status, loops=loops, provider=provider)

    @app.get("/readyz", responses={503: {"model": Health}})
    async def readiness(response: Response, strict: bool = False) -> Health:
        """The same, but 503 if requests would fail. They do not while only Kafka is away.

        With `strict`, 503 unless every loop is making progress.
        """
        if any(pulse.stall for pulse in pulses if strict or pulse.gates_readiness):
            response.status_code = 503
        return await health()

    @app.get("/metrics", dependencies=[tokens.any()], response_class=Response)
    async def scrape() -> Response:
        return Response(await metrics.scrape(), media_type=CONTENT_TYPE_LATEST)

    return app
