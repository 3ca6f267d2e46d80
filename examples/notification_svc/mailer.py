"""Sends the email, at most once.

SMTP has no idempotency key, and nothing to ask afterwards. So the key is claimed in Redis first,
with SET NX EX. That is cheap, and not exact: a crash between the claim and the send loses the
email, and if Redis forgets the key, a repeated call sends a second. Neither would do for money.
"""

import asyncio
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

import aiosmtplib
from pydantic import SecretStr
from redis.asyncio import Redis

from examples.notification_svc.rules import Bounced, Notice, Sent
from saga_runtime.decision import Call, CallContext
from saga_runtime.errors import OutageError
from saga_runtime.settings import Port, Settings

_REMEMBER_S = 7 * 24 * 60 * 60
_TIMEOUT_S = 20
_AT_ONCE = 8


class MailSettings(Settings):
    redis_url: SecretStr
    sender: str
    smtp_host: str
    smtp_port: Port = 587
    smtp_username: str | None = None
    smtp_password: SecretStr | None = None


class Mailer:
    def __init__(self, settings: MailSettings) -> None:
        self._settings = settings
        self._redis = Redis.from_url(
            settings.redis_url.get_secret_value(), socket_timeout=_TIMEOUT_S
        )
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def send(self, _: Call, notice: Notice, request: CallContext) -> Sent | Bounced:
        key = f"notification:{request.key}"
        # Connecting comes first, so that a mail server's outage never uses up a claim.
        async with self._turns, self._connection() as smtp:
            if not await self._redis.set(key, 1, nx=True, ex=_REMEMBER_S):
                return Sent()
            try:
                await smtp.send_message(self._message(notice), recipients=[notice.email or ""])
            except aiosmtplib.SMTPRecipientsRefused as refusal:
                code, is_final = refusal.recipients[0].code, refusal.recipients[0].code >= 500
            except aiosmtplib.SMTPResponseException as refusal:
                code, is_final = refusal.code, False  # of us or our message, which can be mended
            except aiosmtplib.SMTPNotSupported:
                return Bounced("the mail server takes only ASCII addresses")
            else:
                return Sent()
        # Only the code is kept, as a server's words tend to quote the address.
        if is_final:
            return Bounced(f"refused with SMTP code {code}")
        await self._redis.delete(key)
        raise OutageError(f"the mail server answered {code}")

    async def close(self) -> None:
        await self._redis.aclose()

    def _connection(self) -> aiosmtplib.SMTP:
        settings, password = self._settings, self._settings.smtp_password
        return aiosmtplib.SMTP(
            hostname=settings.smtp_host,
            port=settings.smtp_port,
            username=settings.smtp_username,
            password=password.get_secret_value() if password else None,
            start_tls=True if password else None,  # None is "if it is offered"
            timeout=_TIMEOUT_S,
        )

    def _message(self, notice: Notice) -> EmailMessage:
        message = EmailMessage()
        message["From"], message["To"] = self._settings.sender, notice.email
        message["Subject"] = f"Your order is {notice.verdict}"
        message["Date"] = formatdate()
        message["Message-ID"] = make_msgid(domain=message["From"].addresses[0].domain)
        message.set_content(f"Order {notice.order_id} is {notice.verdict}.")
        return message
