"""Where Kafka is, and how to prove who we are to it."""

import ssl
from typing import Any, Literal

from pydantic import Field, SecretStr

from saga_runtime.errors import UserError
from saga_runtime.settings import Settings


class KafkaSettings(Settings):
    kafka_bootstrap: str = Field(pattern=r"^[^\s,/]+:\d{1,5}(, *[^\s,/]+:\d{1,5})*$")
    topic: str = Field("saga-events", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    kafka_tls: bool | None = None  # by default, on if there is a CA or a password to protect
    kafka_ca: str | None = None
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_sasl_mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] = "SCRAM-SHA-512"

    def security(self) -> dict[str, Any]:
        """As aiokafka's options."""
        if bool(self.kafka_username) != bool(self.kafka_password):
            raise UserError("SAGA_KAFKA_USERNAME and SAGA_KAFKA_PASSWORD must be set together")
        wants_tls = bool(self.kafka_ca or self.kafka_password)
        uses_tls = wants_tls if self.kafka_tls is None else self.kafka_tls
        protocol = "SSL" if uses_tls else "PLAINTEXT"
        options = {"ssl_context": self._trust() if uses_tls else None}
        if not self.kafka_password:
            return {**options, "security_protocol": protocol}
        return {
            **options,
            "security_protocol": f"SASL_{protocol}",
            "sasl_mechanism": self.kafka_sasl_mechanism,
            "sasl_plain_username": self.kafka_username,
            "sasl_plain_password": self.kafka_password.get_secret_value(),
        }

    def _trust(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cadata=self.kafka_ca)
        except (ssl.SSLError, TypeError):
            raise UserError(
                "SAGA_KAFKA_CA must be certificates in PEM; for a path, use SAGA_KAFKA_CA_FILE"
            ) from None
        # Python 3.13 changed both defaults. Its strict mode refuses many a private CA for a missing
        # extension, and before it an intermediate CA could not be trusted without its root.
        # The chain and the host name are checked either way.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context
