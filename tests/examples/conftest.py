"""A real Redis and a real SMTP server, for the email example."""

import asyncio
import email
import email.policy

import pytest
from aiosmtpd.smtp import SMTP

from saga_lab.stack import Process, free_port
from saga_lab.stack.prerequisites import find_redis


class Redis(Process):
    async def _is_ready(self):
        return "Ready to accept" in self.output()


class Mailbox:
    def __init__(self):
        self.subjects, self.refusals, self.env = [], [], {}

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.refusals:
            return self.refusals.pop()
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.subjects.append((*envelope.rcpt_tos, message["Subject"]))
        return "250 OK"


@pytest.fixture
async def mailbox(tmp_path):
    box, redis_port, smtp_port = Mailbox(), free_port(), free_port()
    command = [find_redis(), "--bind", "127.0.0.1", "--port", str(redis_port), "--dir", tmp_path]
    box.env = {
        "SAGA_NOTIFICATION_REDIS_URL": f"redis://127.0.0.1:{redis_port}",
        "SAGA_NOTIFICATION_SENDER": "shop@example.com",
        "SAGA_NOTIFICATION_SMTP_HOST": "127.0.0.1",
        "SAGA_NOTIFICATION_SMTP_PORT": str(smtp_port),
    }
    serving = asyncio.get_running_loop().create_server(
        lambda: SMTP(box, hostname="localhost"), "127.0.0.1", smtp_port
    )
    async with Redis("Redis", tmp_path / "redis.log", command), await serving:
        yield box
