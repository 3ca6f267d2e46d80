"""Where Kafka is, and how to prove who we are to it."""

from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from saga_runtime.errors import UserError
from saga_runtime.settings import Settings

_EXTENSION = r"[A-Za-z]+=[!-+\--~]+"  # RFC 7628's, less spaces and commas
# Each of these chooses a way to sign in with SASL.
_WAYS = ("password", "oauth_token_url", "oauth_token", "msk_region")
_NEEDS = {
    "key": "cert",
    "key_password": "cert",
    "oauth_client_id": "oauth_token_url",
    "oauth_client_secret": "oauth_token_url",
}


class KafkaSettings(Settings):
    kafka_bootstrap: str = Field(pattern=r"^[^\s,/]+:\d{1,5}(, *[^\s,/]+:\d{1,5})*$")
    topic: str = Field("saga-events", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    kafka_tls: bool | None = None
    kafka_ca: str | None = None
    kafka_cert: SecretStr | None = None  # it may hold the key too
    kafka_key: SecretStr | None = None
    kafka_key_password: SecretStr | None = None
    kafka_sasl_mechanism: (
        Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN", "OAUTHBEARER"] | None
    ) = None
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_oauth_token: SecretStr | None = None
    kafka_oauth_token_url: str | None = None
    kafka_oauth_client_id: str | None = None
    kafka_oauth_client_secret: SecretStr | None = None
    kafka_oauth_scope: str | None = None
    kafka_oauth_audience: str | None = None
    kafka_oauth_ca: str | None = None
    kafka_oauth_extensions: str | None = Field(None, pattern=rf"^{_EXTENSION}(,{_EXTENSION})*$")
    kafka_msk_region: str | None = Field(None, pattern=r"^[a-z]+(-[a-z]+)+-\d+$")

    @field_validator("kafka_oauth_token_url")
    @classmethod
    def _keeps_the_secret(cls, url: str) -> str:
        parts = urlsplit(url)
        is_local = parts.scheme == "http" and parts.hostname in ("127.0.0.1", "::1", "localhost")
        if not parts.hostname or "@" in parts.netloc or not (parts.scheme == "https" or is_local):
            raise ValueError("must be an https:// URL with no user or password in it")
        return url

    @property
    def mechanism(self) -> str | None:
        """SASL's, if it is used."""
        if self.kafka_password:
            return self.kafka_sasl_mechanism or "SCRAM-SHA-512"
        return "OAUTHBEARER" if any(map(self._has, _WAYS)) else None

    @property
    def uses_tls(self) -> bool:
        """By default, if there is a certificate to use or a secret to protect."""
        wants_tls = bool(self.kafka_ca or self.kafka_cert or self.mechanism)
        return wants_tls if self.kafka_tls is None else self.kafka_tls

    def require_consistent(self) -> None:
        if self._has("username") != self._has("password"):
            raise UserError("SAGA_KAFKA_USERNAME and SAGA_KAFKA_PASSWORD must be set together")
        client = [("oauth_token_url", f"oauth_client_{part}") for part in ("id", "secret")]
        for given, needed in (*_NEEDS.items(), *client):
            if self._has(given) and not self._has(needed):
                raise UserError(f"{_named(given)} needs {_named(needed)}")
        if len(ways := [_named(way) for way in _WAYS if self._has(way)]) > 1:
            raise UserError(f"{' and '.join(ways)} are different ways to sign in: set only one")
        if self.kafka_sasl_mechanism == "OAUTHBEARER" and (self.kafka_password or not ways):
            sources = ", ".join(map(_named, _WAYS[1:]))
            raise UserError(f"SAGA_KAFKA_SASL_MECHANISM=OAUTHBEARER needs one of {sources}")
        if ways and self.kafka_sasl_mechanism not in (None, self.mechanism):
            raise UserError(f"{ways[0]} is for OAUTHBEARER: unset SAGA_KAFKA_SASL_MECHANISM")
        if self.kafka_cert and not self.uses_tls:
            raise UserError("SAGA_KAFKA_CERT needs TLS, but SAGA_KAFKA_TLS is false")

    def _has(self, name: str) -> bool:
        return bool(getattr(self, f"kafka_{name}"))


def _named(name: str) -> str:
    return f"SAGA_KAFKA_{name.upper()}"
