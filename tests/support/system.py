"""One isolated deployment on the shared servers, and the ways that tests poke at it."""

import asyncio
import os
import secrets
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from checkout import SERVICES
from checkout.client import CheckoutClient
from saga_lab.stack import Fleet, free_port, provision
from saga_lab.stack.local import fresh_settings
from saga_ops.audit.report import run_audit
from saga_ops.client import Problem
from saga_ops.migrate import migrate
from saga_ops.trace.story import trace_order
from saga_runtime.app import load_app
from saga_runtime.envelope import Envelope
from saga_runtime.kafka.clients import Kafka
from saga_runtime.postgres.database import Database
from tests.support.orders import unique

TABLES = dict(zip(SERVICES, ["orders", "reservations", "payments", "shipments"], strict=True))


@dataclass
class Finished:
    code: int
    out: str
    err: str


async def saga(*arguments, env, cwd=None, timeout_s=120):
    """Runs the command line with only the settings in `env`."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SAGA_")}
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "saga_cli", *map(str, arguments)),
        env=inherited | ({} if cwd else {"SAGA_ENV_FILE": os.devnull}) | env,
        cwd=cwd,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        out, err = await asyncio.wait_for(child.communicate(), timeout_s)
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    return Finished(child.returncode, out.decode(), err.decode())


async def until(check, timeout_s=30):
    """Polls `check` until its result is true, and returns that."""
    give_up_at = time.monotonic() + timeout_s
    while not (result := await check()):
        assert time.monotonic() < give_up_at, f"still {result!r} after {timeout_s} s"
        await asyncio.sleep(0.05)
    return result


async def refusal(request):
    with pytest.raises(Problem) as raised:
        await request
    return raised.value.status, raised.value.detail


def database_away(service):
    """The setting that points at a port where nothing listens."""
    return {f"SAGA_{service.upper()}_DSN": f"postgresql://x@127.0.0.1:{free_port()}/x"}


class System:
    def __init__(self, env, fleet, client):
        self.env, self.fleet, self.client = env, fleet, client
        self.kafka = Kafka(env)
        self.app = load_app(env)

    async def run_all(self, **options):
        return await self.fleet.run(*self.app.services, **options)

    async def stocked(self, units=100):
        """A new SKU."""
        await self.client.set_stock(sku := unique("SKU"), units)
        return sku

    async def saga(self, *arguments, **settings):
        return await saga(*arguments, env=self.env | settings)

    async def sql(self, service, statement, *args):
        async with Database(self.env, service).session() as connection:
            return await connection.fetch(statement, *args)

    async def status(self, service, order_id):
        query = f"SELECT status FROM {TABLES[service]} WHERE order_id = $1"
        rows = await self.sql(service, query, order_id)
        return rows[0][0] if rows else None

    async def reaches(self, service, order_id, status, timeout_s=30):
        async def is_there():
            return await self.status(service, order_id) == status

        await until(is_there, timeout_s)

    async def publish(self, *events, source="test", extra_headers=()):
        """Puts events on the topic as a relay would, in one batch."""
        async with self.kafka.producer() as producer:
            sent = []
            for event in events:
                envelope = Envelope.of(event, source)
                value, key = envelope.payload.encode(), envelope.key.encode()
                headers = [*envelope.headers(datetime.now(UTC)), *extra_headers]
                sent.append(await producer.send(self.kafka.topic, value, key, headers=headers))
            await asyncio.gather(*sent)

    async def caught_up(self, *services):
        async with asyncio.timeout(60):
            await asyncio.gather(*map(self.kafka.wait_until_read, services or self.app.services))

    async def event_types(self, order_id):
        return [event.type for event in (await trace_order(self.env, order_id)).events]

    async def settled(self, timeout_s=60):
        """Waits until no saga runs and the outboxes are empty; the audit must hold throughout."""

        async def quiet():
            report = await run_audit(self.env)
            assert report.ok, report.breaches
            unsent = sum(backlog["unsent"] for backlog in report.backlog.values())
            return not report.sagas["in_flight"] and not unsent and report

        return await until(quiet, timeout_s)


async def unmigrated(infra, settings=None):
    """The settings of a new deployment, with empty databases and no topic."""
    name = f"t{secrets.token_hex(4)}"
    env = {"SAGA_PARTITIONS": "4"}  # so that replicas share the work
    services = load_app(settings or {}).services
    env |= fresh_settings(settings) | await provision(infra.admin_dsn, services, prefix=f"{name}_")
    return env | {"SAGA_KAFKA_BOOTSTRAP": infra.bootstrap, "SAGA_TOPIC": name} | (settings or {})


@asynccontextmanager
async def deployed(infra, log_dir, settings=None):
    await migrate(env := await unmigrated(infra, settings))
    async with Fleet(env, log_dir / "logs") as fleet, CheckoutClient(env) as client:
        yield System(env, fleet, client)
