"""Turns the settings into aiokafka's options for TLS and SASL, and finds out why they fail."""

import ssl
from typing import Any

import structlog
from aiokafka.conn import create_conn
from aiokafka.errors import KafkaConnectionError, SaslAuthenticationFailed
from aiokafka.protocol.admin import SaslAuthenticateRequest

from saga_runtime.errors import SetupError, UserError
from saga_runtime.kafka.oauth import token_provider
from saga_runtime.kafka.settings import KafkaSettings
from saga_runtime.kafka.tls import broker_context
from saga_runtime.settings import Environment


class Security:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._settings = KafkaSettings.read(env)
        self._options = _options(env, self._settings)

    def options(self) -> dict[str, Any]:
        """For a new client. Files are read again, so a renewed certificate needs no restart."""
        try:
            self._reload()
        except UserError as error:  # as when a certificate has been replaced, and its key not yet
            structlog.get_logger().warning("keeping the Kafka credentials", cause=str(error))
        return self._options

    def _reload(self) -> None:
        settings = KafkaSettings.read(self._env)
        # A file that is being written is empty for a moment, which must not turn off TLS or SASL.
        if emptied := self._settings.model_fields_set - settings.model_fields_set:
            raise UserError(f"SAGA_{min(emptied).upper()}_FILE is now empty")
        if settings != self._settings:
            self._settings, self._options = settings, _options(self._env, settings)

    async def try_connecting(self, host: str, port: int) -> None:
        """Raises the reason why this broker does not let us in, if there is one."""
        try:
            connection = await create_conn(host, port, **self._options)
        except (KafkaConnectionError, ssl.SSLError) as error:
            # In TLS 1.3 a broker's verdict on our certificate comes after the handshake.
            cause = error if isinstance(error, ssl.SSLError) else error.__cause__
            reason = getattr(cause, "reason", None) or ""
            if "ALERT" in reason and ("CERTIFICATE" in reason or "UNKNOWN_CA" in reason):
                raise SetupError(
                    f"Kafka wants a client certificate that it trusts ({reason}):"
                    " see SAGA_KAFKA_CERT and SAGA_KAFKA_KEY"
                ) from None
            raise
        try:
            if provider := self._options.get("sasl_oauth_token_provider"):
                # A broker refuses a token only once the client has answered its challenge with
                # this byte (RFC 7628), which aiokafka never sends.
                reply = await connection.send(SaslAuthenticateRequest(b"\x01"))
                if reply.error_code == SaslAuthenticationFailed.errno:
                    provider.renew_soon()
                    raise SaslAuthenticationFailed(f"the token is refused: {reply.error_message}")
        finally:
            connection.close()


def _options(env: Environment, settings: KafkaSettings) -> dict[str, Any]:
    settings.require_consistent()
    protocol = "SSL" if settings.uses_tls else "PLAINTEXT"
    options: dict[str, Any] = {
        "ssl_context": broker_context(env, settings) if settings.uses_tls else None,
        "security_protocol": protocol,
    }
    if not settings.mechanism:
        return options
    options |= {"security_protocol": f"SASL_{protocol}", "sasl_mechanism": settings.mechanism}
    if not settings.kafka_password:
        return options | {"sasl_oauth_token_provider": token_provider(env, settings)}
    return options | {
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": settings.kafka_password.get_secret_value(),
    }
